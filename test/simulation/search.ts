/**
 * Runs seeds until one breaks an invariant, and prints that as JSON, or `null`. It is what `mutations.ts` runs in its
 * copy of the source. Its argument is a `Search` as JSON.
 */
import type { InvariantName, Violation } from "./invariants.ts"
import { simulate } from "./simulate.ts"

export interface Search {
  readonly seeds: ReadonlyArray<number>
  /** Default: any. */
  readonly invariant?: InvariantName
}

export type Finding = (Violation & { readonly seed: number }) | null

const search = async ({ seeds, invariant }: Search): Promise<Finding> => {
  for (const seed of seeds) {
    const { violations } = await simulate(seed)
    const found = violations.find((violation) => violation.invariant === (invariant ?? violation.invariant))
    if (found) return { seed, ...found }
  }
  return null
}

console.log(JSON.stringify(await search(JSON.parse(process.argv[2]!))))
