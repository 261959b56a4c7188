import { createHash } from "node:crypto"

const MAX_LENGTH = 64

/** What a rewritten name ends in, so that it stays apart from others that were rewritten alike. */
export const digestOf = (name: string): string => createHash("sha256").update(name).digest("hex").slice(0, 8)

/**
 * MCP allows names that model providers refuse. Those are rewritten, and end in a digest of the original, so that
 * `a.b` and `a_b` stay two tools and neither changes its name when the other comes or goes.
 */
export const modelName = (name: string): string => {
  const sanitized = name.replace(/[^\w-]/g, "_")
  if (sanitized === name && name.length > 0 && name.length <= MAX_LENGTH) return name
  const digest = digestOf(name)
  return `${sanitized.slice(0, MAX_LENGTH - digest.length - 1)}_${digest}`
}
