import { describe, expect, it } from "vitest"
import { describeStores } from "../../support/stores.ts"
import { throughCuts } from "./throughCuts.ts"

const calls = 150

const eachEra = (store: () => string | undefined, isLossless: boolean): void =>
  it.each(["legacy", "modern"] as const)(
    `each runs ${isLossless ? "exactly" : "at most"} once (%s)`,
    async (protocol) => {
      const { cuts, succeeded, wrong } = await throughCuts({ store: store(), protocol, calls, kills: 0 })
      expect(wrong).toEqual([])
      expect(cuts).toBeGreaterThan(calls / 20)
      expect(succeeded).toBeGreaterThanOrEqual(isLossless ? calls : calls / 2)
    }
  )

describe("unsafe calls through a relay that cuts connections (memory)", () => eachEra(() => undefined, true))

describeStores("unsafe calls through a relay that cuts connections", (store) => {
  eachEra(() => store.url, store.kind !== "redis")
  if (store.kind !== "postgres") return

  it("none runs twice, or after it was said not to have, when a host is killed", async () => {
    const { succeeded, wrong } = await throughCuts({ store: store.url, protocol: "modern", calls, kills: 1 })
    expect(wrong).toEqual([])
    expect(succeeded).toBeGreaterThan(calls / 2)
  })
})
