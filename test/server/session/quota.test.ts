import { randomUUID } from "node:crypto"
import { Effect } from "effect"
import { SessionStore } from "mcp-sessions"
import type { SessionHost } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { layerFromUrl } from "../../../src/adapters/promise/storeUrl.ts"
import { describeStores } from "../../support/stores.ts"
import { byHeader, eventually, makeApp, serve } from "../support/app.ts"
import { INITIALIZE, type Wire } from "../support/wire.ts"

const as = (wire: Wire, user: string): Wire => wire.with({ "x-user": user })
const statusOf = async (session: Wire): Promise<number> => (await session.request("ping")).status
const loadedOn = async ({ host }: { host: SessionHost }): Promise<number> => (await host.stats()).open

describe.each(["legacy", "modern"] as const)("a principal's stateless calls (%s)", (era) => {
  const setUp = async (options: Partial<SessionHost.Options>) => {
    const served = await serve({ principal: byHeader, stateless: true, ...options })
    return { ...served, alice: as(served.wire, "alice").in(era), bob: as(served.wire, "bob").in(era) }
  }

  it("leave room for others, and the limit is named once", async () => {
    const { alice, bob, app, logs } = await setUp({ capacity: 3, maxSessionsPerPrincipal: 2 })
    const calls = Array.from({ length: 10 }, () => alice.ask("wait"))
    await eventually(() => expect(app.signals).toHaveLength(2))
    expect((await bob.ask("a")).text).toBe("a")
    app.release()
    expect((await Promise.all(calls)).map(({ status }) => status).sort()).toEqual([200, 200, ...Array(8).fill(503)])
    expect(logs).toEqual([expect.stringContaining("maxSessionsPerPrincipal")])
  })

  it("count until their handlers settle, though the client has left", async () => {
    const { alice, app } = await setUp({ maxSessionsPerPrincipal: 1 })
    const leave = new AbortController()
    void alice.ask("wait", {}, { signal: leave.signal }).catch(() => {})
    await app.isWaiting
    leave.abort()
    await eventually(() => expect(app.signals[0]!.aborted).toBe(true))
    expect((await alice.ask("a")).status).toBe(503)
    app.release()
    await eventually(async () => expect((await alice.ask("a")).status).toBe(200))
  })

  it.each(["an agent", "an SDK server"])("are never refused one after another, by %s", async (form) => {
    const app = makeApp()
    const server: SessionHost.Options["server"] =
      form === "an agent" ? app.server : (connection) => app.server(connection)
    const { wire } = await serve({ principal: byHeader, stateless: true, maxSessionsPerPrincipal: 1, server }, app)
    for (let n = 0; n < 20; n++) expect((await as(wire, "alice").in(era).ask("a")).status).toBe(200)
  })
})

describe("a principal at its limit", () => {
  it("evicts nobody with a burst that is refused", async () => {
    const { wire } = await serve({ principal: byHeader, capacity: 3, maxSessionsPerPrincipal: 2 })
    const [alice, bob] = [as(wire, "alice"), await as(wire, "bob").open()]
    for (const session of [await alice.open(), await alice.open()]) await session.ask("a")
    const burst = await Promise.all(
      Array.from({ length: 20 }, (_, n) =>
        n % 2 ? alice.request("initialize", INITIALIZE) : alice.in("modern").ask("a")
      )
    )
    expect([new Set(burst.map(({ status }) => status)), await statusOf(bob)]).toEqual([new Set([503]), 200])
  })
})

describeStores("a principal's records", (store) => {
  const cluster = (options: Partial<SessionHost.Options> = {}) => {
    const [namespace, app] = [randomUUID(), makeApp()]
    const shared = { principal: byHeader, maxSessionsPerPrincipal: 2, store: store.url, namespace, ...options }
    const list = SessionStore.use(({ list }) => list({ space: `v1/host/records/${namespace}`, prefix: "", limit: 100 }))
    const stored = async () => (await Effect.runPromise(Effect.provide(list, layerFromUrl(store.url)))).length
    return { start: () => serve(shared, app), stored }
  }

  const flood = async (users: ReadonlyArray<Wire>): Promise<void> => {
    const handshake = { ...INITIALIZE, clientInfo: { name: "flood", version: "x".repeat(60_000) } }
    for (let n = 0; n < 10; n++) {
      for (const user of users) expect((await user.request("initialize", handshake)).status).toBe(200)
    }
  }

  it("stay within the limit under a flood of handshakes", async () => {
    const { start, stored } = cluster()
    const { wire } = await start()
    const bob = await as(wire, "bob").open()
    await flood([as(wire, "alice")])
    await eventually(async () => expect(await stored()).toBe(1 + 2))
    expect(await statusOf(bob)).toBe(200)
  })

  it("stay within it on a full host, where nobody's session is ended for another's", async () => {
    const { start, stored } = cluster({ capacity: 1 })
    const { wire } = await start()
    const bob = await as(wire, "bob").open()
    await flood([as(wire, "alice"), as(wire, "carol")])
    await eventually(async () => expect(await stored()).toBe(1 + 2 + 2))
    expect(await statusOf(bob)).toBe(200)
  })

  it("do not give way to those that have ended on another replica", async () => {
    const { start, stored } = cluster()
    const [a, b] = [await start(), await start()]
    const alice = as(a.wire, "alice")
    const lasting = await alice.open()
    for (let n = 0; n < 5; n++) {
      const brief = await alice.open()
      // The brief one before it is found ended in the background.
      if (n > 0) await eventually(async () => expect(await loadedOn(a)).toBe(1))
      await brief.via(b.wire).close()
    }
    await eventually(async () => expect(await stored()).toBe(1))
    expect(await statusOf(lasting)).toBe(200)
  })

  it("are only unloaded if they have a conversation, even one made on another replica", async () => {
    const { start } = cluster()
    const [a, b] = [await start(), await start()]
    const alice = as(a.wire, "alice")
    const [here, elsewhere] = [await alice.open(), await alice.open()]
    await here.ask("a")
    await elsewhere.via(b.wire).ask("a")
    const bare = await alice.open()
    for (let n = 0; n < 3; n++) await alice.open()
    await eventually(async () => expect(await statusOf(bare.via(b.wire))).toBe(404))
    expect([(await here.ask("b")).text, (await elsewhere.ask("b")).text, a.app.deleted]).toEqual(["a,b", "a,b", []])
  })
})
