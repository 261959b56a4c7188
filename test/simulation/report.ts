import type { Outcome } from "./simulate.ts"

/** What a seed broke, and the command that shows how. */
export const describeFailure = ({ seed, violations }: Outcome): string =>
  [
    `Seed ${seed} broke:`,
    ...violations.map(({ invariant, detail }) => `  ${invariant}: ${detail}`),
    `  Replay it: SIMULATION_SEED=${seed} npx vitest run test/simulation`
  ].join("\n")

export const describeRun = ({ seed, scenario, trace }: Outcome): string =>
  [`Seed ${seed}: ${JSON.stringify(scenario, undefined, 2)}`, ...trace, ""].join("\n")
