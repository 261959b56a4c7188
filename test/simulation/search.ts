/**
 * Runs seeds until one breaks an invariant, and prints that as JSON, or `null`. It is what `mutations.ts` runs in its
 * copy of the source. Its argument is a `Search` as JSON.
 */
import type { Profile } from "./profiles.ts"

export interface Search {
  readonly profile: Profile
  readonly seeds: ReadonlyArray<number>
  /** Default: any. */
  readonly invariant?: string
}

export type Finding = { readonly seed: number; readonly invariant: string; readonly detail: string } | null

const SIMULATIONS = {
  large: () => import("./simulate.ts"),
  small: () => import("./replay/simulate.ts"),
  hoard: () => import("./replay/hoard.ts")
}

const search = async ({ profile, seeds, invariant }: Search): Promise<Finding> => {
  const { simulate } = await SIMULATIONS[profile]()
  for (const seed of seeds) {
    const { violations } = await simulate(seed)
    const found = violations.find((violation) => violation.invariant === (invariant ?? violation.invariant))
    if (found) return { seed, ...found }
  }
  return null
}

console.log(JSON.stringify(await search(JSON.parse(process.argv[2]!))))
