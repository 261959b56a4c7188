/**
 * Callers, pools, hosts and a store under random faults, on `TestClock`.
 *
 * - `SIMULATION_SEEDS`: how many seeds to run. Default: 40.
 * - `SIMULATION_FIRST_SEED`: where to start. Default: 1.
 * - `SIMULATION_SEED`: runs only this one, and prints its scenario and its trace.
 */
import { assert, beforeAll, describe, it } from "vitest"
import { COMMON, LARGE_BATCH, QUICK_BATCH, RARE } from "./coverage.ts"
import { describeFailure, describeRun } from "./report.ts"
import { simulate } from "./simulate.ts"

const setting = (name: string): number | undefined => {
  const text = process.env[name]
  if (text && !/^[1-9]\d{0,8}$/.test(text)) throw new Error(`${name} must be a whole number above 0, not "${text}".`)
  return text ? Number(text) : undefined
}

const only = setting("SIMULATION_SEED")
const count = setting("SIMULATION_SEEDS") ?? QUICK_BATCH
const first = setting("SIMULATION_FIRST_SEED") ?? 1

describe("the simulation", () => {
  if (only !== undefined) {
    it(`keeps every invariant with seed ${only}`, async () => {
      const outcome = await simulate(only)
      process.stdout.write(describeRun(outcome))
      if (outcome.violations.length > 0) assert.fail(describeFailure(outcome))
    })
    return
  }

  describe(`with seeds ${first} to ${first + count - 1}`, () => {
    const failures: Array<string> = []
    const seen = new Set<string>()

    beforeAll(
      async () => {
        for (let seed = first; seed < first + count; seed++) {
          const outcome = await simulate(seed).catch((cause) => {
            throw new Error(`Seed ${seed} threw.`, { cause })
          })
          if (outcome.violations.length > 0) failures.push(describeFailure(outcome))
          for (const kind of outcome.seen) seen.add(kind)
        }
      },
      Math.min(90_000 + 3000 * count, 2 ** 31 - 1)
    )

    it("keeps every invariant", () => {
      if (failures.length > 0) assert.fail(failures.join("\n"))
    })

    it.runIf(count >= QUICK_BATCH)("meets every kind of fault and outcome", () => {
      const expected = count >= LARGE_BATCH ? [...COMMON, ...RARE] : COMMON
      assert.deepStrictEqual(
        expected.filter((kind) => !seen.has(kind)),
        []
      )
    })
  })

  it("gives the same trace for the same seed, and another for another", async () => {
    const traces: Array<ReadonlyArray<string>> = []
    for (const seed of [first, first + 1, first + 1, first]) traces.push((await simulate(seed)).trace)
    assert.deepStrictEqual(traces[3], traces[0])
    assert.deepStrictEqual(traces[2], traces[1])
    assert.notDeepEqual(traces[1], traces[0])
  })
})
