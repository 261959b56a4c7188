/** The small profile: keys, resumed streams and tasks. `seeds.ts` runs any range of seeds. */
import { assert, it } from "vitest"
import { NETWORK_FAULTS, STORE_FAULTS, UPSETS } from "./scenario.ts"
import { simulate } from "./simulate.ts"

const SEEDS = 200

const EXPECTED = [
  ...NETWORK_FAULTS.map((fault) => `network ${fault}`),
  ...STORE_FAULTS.map((fault) => `store ${fault}`),
  ...UPSETS,
  ...["tools/call 409", "tools/call 503", "mcp-sessions/outcome 200", "mcp-sessions/outcome 409"],
  ...["call ok", "call interrupted", "call OutcomeUnknown", "task completed", "task cancelled"],
  ...["a task was started", "a stranger asked", "question answered", "sweeps awaited", "session deleted"]
]

it("keys and tasks keep every invariant, and meet every kind of fault", { timeout: 180_000 }, async () => {
  const seen = new Set<string>()
  for (let seed = 1; seed <= SEEDS; seed++) {
    const outcome = await simulate(seed)
    assert.deepStrictEqual(outcome.violations, [], `npx tsx test/simulation/replay/seeds.ts ${seed}`)
    for (const kind of outcome.seen) seen.add(kind)
  }
  assert.isEmpty(EXPECTED.filter((kind) => !seen.has(kind)))
})

it("gives the same trace for the same seed", async () => {
  for (const seed of [1, 2, 3]) assert.deepStrictEqual((await simulate(seed)).trace, (await simulate(seed)).trace)
})
