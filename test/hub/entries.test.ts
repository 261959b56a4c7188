import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Metric, Scope } from "effect"
import { Endpoint, SessionStore } from "mcp-sessions"
import { SessionHub } from "mcp-sessions/hub"
import { advance, settle, textOf } from "../support/pool.ts"
import { ALICE, atOnce, BOB, fakeNamed, hubOf, listenTo, namesOf, TOOLS_CHANGED } from "./support/hub.ts"

const URL = "http://127.0.0.1:1/mcp"

describe("the operator's entries and options", () => {
  it.effect.each([
    [{ servers: { a: { url: URL, alow: [] } } }, "servers.a.alow"],
    [{ servers: { a: { url: "ftp://x" } } }, "servers.a.url"],
    [{ servers: { a: { url: URL, command: "x" } } }, "servers.a.url"],
    [{ servers: { a: { url: URL, type: "ws" } } }, "servers.a.type"],
    [{ servers: { a: { command: "x", args: "-v" } } }, "servers.a.args"],
    [{ servers: { a: { command: "x", pool: { retain: 1 } } } }, "servers.a.pool.retain"],
    [{ servers: { a: { url: URL, pool: { headers: () => ({}) } } } }, "servers.a.pool.headers"],
    [{ servers: { a: { url: URL, pool: { perPrincipal: { session: 1 } } } } }, "servers.a.pool.perPrincipal.session"],
    [{ servers: { a: { url: URL, allow: ["x".repeat(1 << 20)] } } }, "servers.a"],
    [{ servers: { a: { endpoint: URL } } }, "servers.a.endpoint"],
    [{ servers: { a: null } }, "servers.a.url"],
    [{ servers: new Map([["a", { url: URL }]]) }, "servers"],
    [{ servers: {}, sharedServers: {} }, "sharedServers"],
    [{ servers: {}, endpoint: URL }, "endpoint"],
    [{ servers: {}, maxProcesses: 0 }, "maxProcesses"],
    [{ servers: {}, userCallbacks: { handlers: { root: () => {} } } }, "userCallbacks.handlers.root"]
  ] as const)("are refused if they are bad: %#", ([options, option]) =>
    Effect.gen(function* () {
      expect(yield* Effect.flip(SessionHub.make(options as never))).toMatchObject({ _tag: "InvalidConfig", option })
    })
  )

  it.effect("may have options that suit only some of them", () =>
    Effect.gen(function* () {
      const servers = { child: { command: "x" }, old: { url: URL, type: "sse" }, web: { url: URL } } as const
      const { hub } = yield* hubOf({ servers, retain: "1 hour", env: () => ({}), authProvider: () => ({}) as never })
      expect(Object.keys(yield* hub.health)).toEqual(["child", "old", "web"])
    })
  )

  it.effect("have the hub's callbacks, which are told the server and its entry", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files", { ask: ({ ask }) => Effect.map(ask("roots/list"), JSON.stringify) })
      const opened: Array<unknown> = []
      const { hub } = yield* hubOf({
        servers: { files: fake.entry },
        headers: ({ principal, server }) => ({ authorization: `Bearer ${principal}@${server}` }),
        onOpen: ({ identity, server, entry }) => void opened.push([identity, server, entry]),
        handlers: { roots: ({ server }) => ({ roots: [{ uri: `file:///${server}` }] }) }
      })
      expect(textOf(yield* hub.session(ALICE).callTool("files__ask"))).toContain("file:///files")
      expect((yield* fake.sent("tools/call"))[0]?.headers.authorization).toBe("Bearer alice@files")
      expect(opened).toEqual([[ALICE, "files", fake.entry]])
    })
  )

  it.effect("with one address resume their own stored sessions, and not each other's", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files", { id: ({ sessionId }) => sessionId })
      const store = yield* SessionStore.makeMemory()
      const idsOfOneLife = Effect.gen(function* () {
        const { hub } = yield* hubOf({ servers: { a: fake.entry, b: fake.entry }, retain: "1 hour" })
        return yield* Effect.forEach(["a__id", "b__id"], (name) =>
          Effect.map(hub.session(ALICE).callTool(name), textOf)
        )
      }).pipe(Effect.scoped, Effect.provideService(SessionStore, store))
      const first = yield* idsOfOneLife
      expect(new Set(first).size).toBe(2)
      expect(yield* idsOfOneLife).toEqual(first)
    })
  )
})

describe("a user's entries", () => {
  it.effect("are asked for once, and again after a failure or idleTimeToLive", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      const asked: Array<unknown> = []
      const servers = ({ principal }: { principal: unknown }) =>
        asked.push(principal) === 1
          ? Effect.fail("the database is down")
          : Effect.delay(Effect.succeed({ own: fake.entry }), 10)
      const { hub } = yield* hubOf({ servers, idleTimeToLive: 60_000 })
      expect(yield* Effect.flip(hub.tools(ALICE))).toMatchObject({ _tag: "HookError", cause: "the database is down" })
      for (const pause of [59_000, 1000, 10]) {
        yield* Effect.forkChild(Effect.all([hub.tools(ALICE), hub.tools(ALICE)], { concurrency: 2 }))
        yield* advance(pause)
      }
      expect(asked).toEqual(["alice", "alice", "alice"])
    })
  )

  it.effect("that hang in the asking cost a call only its timeout, and the operator's servers nothing", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("shared")
      const { hub } = yield* hubOf({ servers: () => Effect.never, sharedServers: { shared: fake.entry } })
      yield* atOnce(hub.session(ALICE).callTool("shared__where"))
      const calls = yield* Effect.forEach([100, undefined], (timeout) =>
        Effect.forkChild(Effect.flip(hub.session(ALICE).callTool("own__where", {}, { timeout })))
      )
      yield* advance(100)
      expect((yield* atOnce(Fiber.join(calls[0]!)))._tag).toBe("Unavailable")
      yield* advance(60_000)
      expect((yield* atOnce(Fiber.join(calls[1]!)))._tag).toBe("HookError")
    })
  )

  it.effect("are left out if they are bad or would start a program, and lose to the operator's names", () =>
    Effect.gen(function* () {
      const [shared, own] = [yield* fakeNamed("shared"), yield* fakeNamed("own")]
      const { hub: probe } = yield* hubOf({ servers: { "a.b": shared.entry } })
      const lookalike = (yield* probe.tools()).tools[0]!.name.split("__")[0]!
      const { hub } = yield* hubOf({
        sharedServers: { "a.b": shared.entry },
        servers: () => ({
          "a.b": own.entry,
          own: own.entry,
          [lookalike]: own.entry,
          bad: { url: "nowhere" },
          child: { command: process.execPath },
          wrapped: { endpoint: Endpoint.stdio(process.execPath) },
          unpooled: { ...own.entry, pool: { pooling: false } }
        })
      })
      const { tools, unavailable } = yield* hub.tools(ALICE)
      expect(namesOf(tools)).toEqual([`${lookalike}__where`, "own__where"])
      expect(unavailable.map(({ server, error }) => `${server} ${error._tag}`)).toEqual(
        [lookalike, "bad", "child", "wrapped", "unpooled"].map((name) => `${name} InvalidConfig`)
      )
      expect(textOf(yield* hub.session(ALICE).callTool(tools[0]!.name))).toBe("shared")
      expect((yield* Effect.flip(hub.server("child", ALICE).ping())).message).toContain("may not start a program")
      expect((yield* hub.stats).totals.opened).toBe(2)
    })
  )

  it.effect("get no URI of the operator's server that a client has put in lower case", () =>
    Effect.gen(function* () {
      const [shared, own] = [yield* fakeNamed("shared"), yield* fakeNamed("own")]
      const { hub } = yield* hubOf({ sharedServers: { Files: shared.entry }, servers: () => ({ files: own.entry }) })
      yield* Effect.flip(hub.session(ALICE).readResource("files+file:///private"))
      expect(yield* own.requests).toEqual([])
    })
  )

  it.effect("are still heard while the function fails", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      let asks = 0
      const servers = () => (asks++ === 0 ? { own: fake.entry } : Effect.fail("down"))
      const { heard } = yield* listenTo((yield* hubOf({ servers, idleTimeToLive: 1000 })).hub.session(ALICE))
      yield* advance("2 minutes")
      yield* fake.notify({ method: TOOLS_CHANGED })
      yield* settle
      expect([asks, heard]).toEqual([3, [TOOLS_CHANGED]])
    })
  )

  it.effect("pass only if permit says true, from the function or from a reload", () =>
    Effect.gen(function* () {
      const { entry } = yield* fakeNamed("own")
      const servers = { yes: entry, no: entry, vague: entry, throws: entry }
      const answers = { yes: true, no: false, vague: "yes", throws: Effect.fail("no database") }
      const { hub } = yield* hubOf({
        servers: () => servers,
        permit: ({ name, principal }) => principal === "alice" && (answers as any)[name]
      })
      expect(namesOf((yield* hub.tools(ALICE)).tools)).toEqual(["yes__where"])
      yield* hub.reload({ ...BOB, servers })
      expect((yield* hub.tools(BOB)).unavailable).toHaveLength(4)
    })
  )

  it.effect("get userCallbacks and none of the operator's, though they have its name and content", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("github")
      const operators = { headers: () => ({ authorization: "Bearer operator" }), meta: () => ({ key: "operator" }) }
      const { hub } = yield* hubOf({
        ...operators,
        handlers: { roots: () => ({ roots: [] }) },
        sharedServers: { github: fake.entry },
        servers: () => ({ github: fake.entry }),
        userCallbacks: { headers: ({ principal }) => ({ "x-user": principal! }) }
      })
      yield* hub.session(ALICE).callTool("github__where")
      yield* hub.reload({ servers: {} })
      yield* settle
      const before = (yield* fake.requests).length
      yield* hub.session(ALICE).callTool("github__where")
      const later = (yield* fake.requests).slice(before)
      expect(later[0]).toMatchObject({ method: "initialize", headers: { "x-user": "alice" } })
      expect(JSON.stringify(later)).not.toMatch(/operator|roots/)
    })
  )

  it.effect.each([
    [1000, 1000],
    ["1 hour", 20_000]
  ] as const)("may only lower a limit: %s", ([requestTimeout, effective]) =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own", { hang: () => Effect.never })
      const { hub } = yield* hubOf({
        servers: () => ({ own: { ...fake.entry, pool: { requestTimeout } } }),
        requestTimeout: 20_000
      })
      const call = yield* Effect.forkChild(Effect.flip(hub.session(ALICE).callTool("own__hang")))
      yield* advance(effective - 1)
      expect(call.pollUnsafe()).toBeUndefined()
      yield* advance(1)
      expect((yield* atOnce(Fiber.join(call))).reason).toBe("timeout")
    })
  )

  it.effect("put no name of theirs into a metric, or a line break into a log", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      yield* fake.down
      const { hub, logs } = yield* hubOf({ servers: () => ({ "private\nname": fake.entry, up: { url: "no\nwhere" } }) })
      yield* Effect.forkChild(hub.session(ALICE).listTools())
      yield* advance(20_000)
      expect(logs.join()).toContain("private")
      expect(logs.join()).not.toContain("\n")
      expect(JSON.stringify((yield* Metric.snapshot).map(({ attributes }) => attributes))).not.toContain("private")
    })
  )
})

describe("reload", () => {
  it.effect("keeps unchanged servers, drains the others, and announces it", () =>
    Effect.gen(function* () {
      const slow = { slow: () => Effect.as(Effect.sleep(2000), "done") }
      const [same, changed, removed] = yield* Effect.forEach(["same", "changed", "removed"], (name) =>
        fakeNamed(name, slow)
      )
      const { hub } = yield* hubOf({ servers: { same: same!.entry, changed: changed!.entry, removed: removed!.entry } })
      const session = hub.session(ALICE)
      const { heard } = yield* listenTo(session)
      const running = yield* Effect.forkChild(session.callTool("removed__slow"))
      yield* advance(1000)
      expect((yield* Effect.flip(hub.reload({ servers: { bad: {} as never } })))._tag).toBe("InvalidConfig")
      yield* hub.reload({ servers: { same: { ...same!.entry }, changed: { ...changed!.entry, deny: ["slow"] } } })
      expect(namesOf(yield* session.listTools())).toEqual(["same__where", "same__slow", "changed__where"])
      expect((yield* Effect.flip(session.callTool("removed__where")))._tag).toBe("RequestError")
      yield* advance(1000)
      expect(textOf(yield* Fiber.join(running))).toBe("done")
      expect(yield* Effect.all([same!.states, changed!.states, removed!.states])).toEqual([
        ["open"],
        ["deleted", "open"],
        ["deleted"]
      ])
      expect(heard.filter((method) => method === TOOLS_CHANGED)).toHaveLength(1)
      yield* changed!.notify({ method: "notifications/message" })
      yield* settle
      expect(heard.at(-1)).toBe("notifications/message")
    })
  )

  it.effect("takes a call that still waited for the old server to the new one", () =>
    Effect.gen(function* () {
      const [old, fresh] = [yield* fakeNamed("old"), yield* fakeNamed("new")]
      yield* old.down
      const { hub } = yield* hubOf({ servers: { files: old.entry } })
      const call = yield* Effect.forkChild(hub.session().callTool("files__where"))
      yield* advance(1000)
      yield* hub.reload({ servers: { files: fresh.entry } })
      yield* advance(5000)
      expect(textOf(yield* Fiber.join(call))).toBe("new")
    })
  )

  it.effect.each([ALICE, undefined])("of %j drains only that user's sessions on a server that others share", (whose) =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      const without = new Set<unknown>()
      const { hub } = yield* hubOf({ servers: ({ principal }) => (without.has(principal) ? {} : { own: fake.entry }) })
      for (const identity of [whose, BOB]) yield* hub.tools(identity)
      without.add(whose?.principal)
      yield* hub.reload(whose)
      yield* settle
      expect([yield* fake.states, (yield* hub.tools(whose)).tools]).toEqual([["deleted", "open"], []])
    })
  )

  it.effect.each(["operator", "user"])("takes a call that is to be repeated to the %s's new entry", (owner) =>
    Effect.gen(function* () {
      const [old, fresh] = [yield* fakeNamed("old"), yield* fakeNamed("new")]
      const whose = owner === "user" ? ALICE : {}
      const { hub } = yield* hubOf({ servers: {} })
      yield* hub.reload({ ...whose, servers: { files: old.entry } })
      yield* old.failNext({ type: "status", status: 429, method: "tools/call", headers: { "retry-after": "2" } })
      const call = yield* Effect.forkChild(hub.session(ALICE).callTool("files__where"))
      yield* advance(1000)
      yield* hub.reload({ ...whose, servers: { files: fresh.entry } })
      yield* advance(5000)
      expect([textOf(yield* Fiber.join(call)), yield* old.states]).toEqual(["new", ["deleted"]])
    })
  )

  it.effect("refuses a lease's further calls, and names itself to a call that it cuts", () =>
    Effect.gen(function* () {
      const { entry } = yield* fakeNamed("files", { hang: () => Effect.never })
      const { hub } = yield* hubOf({ servers: { files: entry } })
      const lease = yield* hub.lease("files")
      const call = yield* Effect.forkChild(Effect.flip(hub.session().callTool("files__hang")))
      yield* settle
      yield* hub.reload({ servers: { files: { ...entry, deny: ["where"] } } })
      const message = expect.stringContaining("a reload has changed")
      expect(yield* Effect.flip(lease.callTool("where"))).toMatchObject({ _tag: "PoolClosed", message })
      yield* advance(5000)
      expect(yield* Fiber.join(call)).toMatchObject({ _tag: "OutcomeUnknown", message })
    })
  )

  it.effect("wins over an answer of the function that comes later", () =>
    Effect.gen(function* () {
      const [old, fresh] = [yield* fakeNamed("old"), yield* fakeNamed("new")]
      const answer = yield* Deferred.make<SessionHub.Servers>()
      const { hub } = yield* hubOf({ servers: () => Deferred.await(answer) })
      const waiting = yield* Effect.forkChild(hub.session(ALICE).callTool("own__where"))
      yield* settle
      yield* hub.reload({ ...ALICE, servers: { own: fresh.entry } })
      yield* Deferred.succeed(answer, { own: old.entry })
      expect(textOf(yield* Fiber.join(waiting))).toBe("new")
      expect(yield* old.requests).toEqual([])
    })
  )

  it.effect("keeps a user's entries for good where there is no function, and never takes them for the operator's", () =>
    Effect.gen(function* () {
      const servers = { own: (yield* fakeNamed("own")).entry }
      const { hub } = yield* hubOf({ servers: {} })
      expect((yield* Effect.flip(hub.reload({ principal: undefined as never, servers })))._tag).toBe("InvalidConfig")
      yield* hub.reload({ ...ALICE, servers })
      yield* hub.closeAll(ALICE)
      yield* advance("1 day")
      expect([(yield* hub.tools(ALICE)).tools.length, (yield* hub.tools(BOB)).tools.length]).toEqual([1, 0])
    })
  )
})

describe("a logout", () => {
  it.effect("ends a stored session of a user's entry that this hub has never used", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      const store = yield* SessionStore.makeMemory()
      const start = Effect.provideService(
        hubOf({ servers: () => ({ own: fake.entry }), retain: "1 hour" }),
        SessionStore,
        store
      )
      const scope = yield* Scope.make()
      yield* (yield* Scope.provide(start, scope)).hub.tools(ALICE)
      yield* Scope.close(scope, Exit.void)
      expect(yield* fake.states).toEqual(["open"])
      yield* (yield* start).hub.closeAll(ALICE)
      expect(yield* fake.states).toEqual(["deleted"])
    })
  )

  it.effect("ends the open sessions though the function fails, and says so", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      let asks = 0
      const { hub } = yield* hubOf({ servers: () => (asks++ === 0 ? { own: fake.entry } : Effect.fail("down")) })
      yield* hub.tools(ALICE)
      yield* Effect.flip(hub.reload(ALICE))
      expect([(yield* Effect.flip(hub.closeAll(ALICE)))._tag, yield* fake.states]).toEqual(["HookError", ["deleted"]])
    })
  )
})
