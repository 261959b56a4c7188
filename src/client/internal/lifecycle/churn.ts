import type { Warn } from "../../../core/internal/warnings.ts"
import { CREDENTIALS } from "../../../protocol/headers.ts"
import { differingHeaders } from "../auth/identity.ts"

/** Sessions in a row, each used once and different in the same header, before that header is named. */
const STREAK = 20

type NoteEviction = (key: string, results: number) => void

/** Warns of a header that changes on every request, and so fills the pool with sessions that are used once. */
export const watchChurn = (name: string, warn: Warn): NoteEviction => {
  let previous: string | undefined
  let streaks = new Map<string, number>()
  return (key, results) => {
    const headers = results === 1 && previous !== undefined ? differingHeaders(previous, key) : []
    previous = key
    streaks = new Map(headers.map((header) => [header, (streaks.get(header) ?? 0) + 1]))
    const [header] = [...streaks].find(([, streak]) => streak >= STREAK) ?? []
    if (header === undefined) return
    const advice = CREDENTIALS.has(header) ? "Give the identity a principal" : "Add it to ignoreHeaders"
    const message = `${name}: the header ${header} differs on every request, so each opens a session that is never used again. ${advice}.`
    warn("churn", message, { gap: Infinity })
  }
}
