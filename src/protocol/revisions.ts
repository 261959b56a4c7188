/** The revision without sessions or a handshake. Earlier ones are "legacy". */
export const MODERN_REVISION = "2026-07-28"

export const isModern = (revision: string | undefined): boolean => revision !== undefined && revision >= MODERN_REVISION

export const LATEST_LEGACY_REVISION = "2025-11-25"

/** Newest first. */
export const LEGACY_REVISIONS: ReadonlyArray<string> = [
  LATEST_LEGACY_REVISION,
  "2025-06-18",
  "2025-03-26",
  "2024-11-05",
  "2024-10-07"
]
