/** The simulations, as `mutations.ts` uses them. */
import { Dice } from "./dice.ts"
import { OF_HOARD, SAFEGUARDS as OF_REPLAY } from "./replay/safeguards.ts"
import { makeScenario as makeReplayScenario } from "./replay/scenario.ts"
import { SAFEGUARDS, type Safeguard } from "./safeguards.ts"
import { makeScenario } from "./scenario.ts"

export type Profile = "large" | "small" | "hoard"

export interface Mutation extends Omit<Safeguard<string, never>, "needs"> {
  readonly profile: Profile
  /** Whether this seed's scenario puts the safeguard to the test. */
  readonly suits: (seed: number) => boolean
}

const mutationsOf = <S>(
  profile: Profile,
  safeguards: ReadonlyArray<Safeguard<string, S>>,
  scenarioOf: (dice: Dice) => S
): Array<Mutation> =>
  safeguards.map(({ needs = () => true, ...rest }) => ({
    ...rest,
    profile,
    suits: (seed) => needs(scenarioOf(new Dice(seed)))
  }))

/** Replay would cover for some of these safeguards. */
const withoutReplay = ({ needs = () => true, ...rest }: Safeguard): Safeguard => ({
  ...rest,
  needs: (scenario) => !scenario.host.replay && needs(scenario)
})

export const MUTATIONS: ReadonlyArray<Mutation> = [
  ...mutationsOf("large", SAFEGUARDS.map(withoutReplay), makeScenario),
  ...mutationsOf("small", OF_REPLAY, makeReplayScenario),
  ...mutationsOf("hoard", OF_HOARD, () => undefined)
]
