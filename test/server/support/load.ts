import type { Wire } from "./wire.ts"

const CALLERS = 64

/** Makes this many stateless calls, with no pause between a caller's. Gives the statuses that they got. */
export const saturate = async (wire: Wire, calls: number): Promise<Set<number>> => {
  const statuses = new Set<number>()
  let left = calls
  const caller = async (): Promise<void> => {
    while (left-- > 0) {
      statuses.add((await wire.in("modern").ask("a")).status)
      // A socket would bring the next call in a later turn of the event loop.
      await new Promise(setImmediate)
    }
  }
  await Promise.all(Array.from({ length: CALLERS }, caller))
  return statuses
}
