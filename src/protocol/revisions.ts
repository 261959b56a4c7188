/** The revision without sessions or a handshake. Earlier ones are "legacy". */
export const MODERN_REVISION = "2026-07-28"

export const isModern = (revision: string | undefined): boolean => revision !== undefined && revision >= MODERN_REVISION
