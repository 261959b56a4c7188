import { assert, describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Schema, Scope, Stream } from "effect"
import { Retry } from "mcp-sessions"
import { advance, settle, textOf } from "../support/pool.ts"
import { ALICE, atOnce, BOB, fakeNamed, hubOf, listenTo, namesOf, TOOLS_CHANGED } from "./support/hub.ts"

const twoServers = Effect.fnUntraced(function* (rules = {}, options = {}) {
  const tools = { "a.b": () => "dotted", a_b: () => "plain", drop: () => "dropped", fail: () => Effect.fail("no") }
  const [files, mail] = [yield* fakeNamed("files", tools), yield* fakeNamed("mail")]
  const { hub } = yield* hubOf({ servers: { files: { ...files.entry, ...rules }, mail: mail.entry }, ...options })
  return { files, mail, hub, session: hub.session(ALICE) }
})

describe("a call through the hub", () => {
  it.effect("needs only its own server, and no list", () =>
    Effect.gen(function* () {
      const { files, mail, session } = yield* twoServers()
      expect(textOf(yield* session.callTool("mail__where"))).toBe("mail")
      expect([yield* files.requests, yield* mail.count("tools/list")]).toEqual([[], 0])
    })
  )

  it.effect("finds a rewritten name in its server's list, even in a hub that has not shown it", () =>
    Effect.gen(function* () {
      const listed = namesOf(yield* (yield* twoServers()).session.listTools())
      const { mail, session } = yield* twoServers()
      expect(textOf(yield* session.callTool(listed[1]!))).toBe("dotted")
      expect(textOf(yield* session.callTool("files__a_b"))).toBe("plain")
      expect(yield* mail.requests).toEqual([])
    })
  )

  it.effect.each(["where", "nobody__where", "files__gone_0123abcd", "__"])("refuses the unknown name %s", (name) =>
    Effect.gen(function* () {
      const { files, session } = yield* twoServers()
      expect(yield* Effect.flip(session.callTool(name))).toMatchObject({ _tag: "RequestError", reason: "arguments" })
      expect(yield* files.count("tools/call")).toBe(0)
    })
  )

  it.effect("names a failed tool as its caller did", () =>
    Effect.gen(function* () {
      const { session } = yield* twoServers()
      expect(yield* Effect.flip(session.callTool("files__fail"))).toMatchObject({
        _tag: "ToolError",
        tool: "files__fail"
      })
    })
  )

  it.effect("heals a lost session, and counts for a workflow", () =>
    Effect.gen(function* () {
      const { files, mail, hub, session } = yield* twoServers()
      const workflow = Effect.gen(function* () {
        const lease = yield* hub.lease("files", ALICE)
        yield* session.callTool("mail__where")
        yield* files.forgetSessions
        yield* lease.callTool("where")
      })
      const failed = yield* Effect.forkChild(Effect.flip(Retry.workflow(workflow)))
      yield* advance(5000)
      expect(yield* Fiber.join(failed)).toMatchObject({ _tag: "SessionTerminated" })
      expect(yield* mail.count("tools/call")).toBe(1)
      expect(textOf(yield* session.callTool("files__where"))).toBe("files")
    })
  )

  it.effect("refuses credentials that would reach any server, and takes them for one", () =>
    Effect.gen(function* () {
      const { files, hub, session } = yield* twoServers()
      const headers = { authorization: "Bearer secret" }
      const refusals = [
        hub.session({ ...ALICE, headers: { "x-tenant": "a" } }).listTools(),
        hub.session({ sessionId: "abc" }).ping(),
        hub.tools({ headers }),
        session.listTools({ headers }),
        session.callTool("files__where", {}, { headers })
      ]
      for (const refused of refusals)
        expect(yield* Effect.flip<unknown, any, never>(refused)).toMatchObject({ reason: "identity" })
      expect(yield* files.requests).toEqual([])
      yield* hub.server("files", { ...ALICE, headers }).callTool("where")
      expect((yield* files.sent("tools/call"))[0]?.headers).toMatchObject(headers)
    })
  )

  it.effect("answers ping and info itself, merges a list, and refuses what names no server", () =>
    Effect.gen(function* () {
      const { files, session } = yield* twoServers()
      yield* session.ping()
      expect(yield* session.request("ping")).toEqual({})
      expect((yield* session.info).server?.name).toBe("hub")
      expect(yield* Effect.flip(session.request("logging/setLevel"))).toMatchObject({ code: -32601 })
      expect(yield* Effect.flip(session.listTools({ timeOut: 1 } as never))).toMatchObject({ reason: "arguments" })
      expect(yield* files.requests).toEqual([])
      const schema = Schema.Struct({ tools: Schema.Array(Schema.Struct({ name: Schema.String })) })
      expect((yield* session.request("tools/list", {}, { schema })).tools).toContainEqual({ name: "mail__where" })
    })
  )

  it.effect("notifies only the sessions that are open", () =>
    Effect.gen(function* () {
      const { files, mail, hub, session } = yield* twoServers()
      yield* session.callTool("mail__where")
      yield* hub.session(BOB).callTool("files__where")
      yield* session.notify("notifications/roots/list_changed")
      const counts = yield* Effect.forEach([files, mail], ({ count }) => count("notifications/roots/list_changed"))
      expect(counts).toEqual([0, 1])
    })
  )
})

describe("allow, deny and idempotent", () => {
  it.effect.each([
    [{ allow: [] }, []],
    [{ allow: ["a*", "where"] }, ["where", "a.b", "a_b"]],
    [{ allow: ["*"], deny: ["*r*", "a.b"] }, ["a_b", "fail"]],
    [{ allow: ["files__a*", "f*"], deny: ["files__a_b"] }, ["a.b", "fail"]],
    [{ allow: ["w*re*e", "a_b*b", "f*i*l"] }, ["fail"]]
  ] as const)("%j", ([rules, expected]) =>
    Effect.gen(function* () {
      const { hub } = yield* twoServers(rules)
      expect(namesOf(yield* hub.server("files").listTools())).toEqual(expected)
      expect(namesOf((yield* hub.server("files").request("tools/list")).tools as never)).toEqual(expected)
      expect((yield* hub.tools()).tools).toHaveLength(expected.length + 1)
    })
  )

  it.effect("leave no way to a denied tool", () =>
    Effect.gen(function* () {
      const dotted = namesOf(yield* (yield* twoServers()).session.listTools())[1]!
      const { files, hub, session } = yield* twoServers({ deny: ["drop", "a.b"] })
      const ways = [hub.server("files"), yield* hub.lease("files")].flatMap((one) => [
        one.callTool("drop"),
        one.request("tools/call", { name: "drop" }),
        one.request("tools/call", { name: ["drop"] }),
        one.notify("tools/call", { name: "drop" })
      ])
      ways.push(
        session.callTool("files__drop"),
        session.callTool(dotted),
        session.request("tools/call", { name: "files__drop" })
      )
      for (const way of ways) expect((yield* Effect.flip<unknown, any, never>(way))._tag).toBe("RequestError")
      expect(yield* files.count("tools/call")).toBe(0)
    })
  )

  it.effect.each([
    ["files__where", undefined, 2],
    ["files__where", false, 1],
    ["files__drop", undefined, 1]
  ] as const)("a cut call of %s with idempotent: %s is sent %i times", ([name, idempotent, times]) =>
    Effect.gen(function* () {
      const { files, session } = yield* twoServers({ idempotent: ["wh*"] })
      yield* files.failNext({ type: "cut", method: "tools/call" })
      yield* Effect.forkChild(session.callTool(name, {}, { idempotent }))
      yield* advance(5000)
      expect(yield* files.count("tools/call")).toBe(times)
    })
  )
})

describe("closing", () => {
  it.effect("ends one identity's sessions, on one server or on all", () =>
    Effect.gen(function* () {
      const { files, mail, hub } = yield* twoServers()
      for (const identity of [ALICE, { ...ALICE, conversation: "chat" }, BOB]) yield* hub.tools(identity)
      yield* hub.close({ ...ALICE, server: "mail" })
      expect([yield* files.states, yield* mail.states]).toEqual([
        ["open", "open", "open"],
        ["deleted", "open", "open"]
      ])
      yield* hub.close(ALICE)
      expect(yield* files.states).toEqual(["deleted", "open", "open"])
      yield* hub.closeAll(ALICE)
      expect((yield* hub.sessions).map(({ server, principal }) => `${server} ${principal}`)).toEqual([
        "files bob",
        "mail bob"
      ])
      expect((yield* Effect.flip(hub.closeAll({ principal: undefined as never })))._tag).toBe("RequestError")
      for (const server of [undefined as never, "typo"]) {
        expect((yield* Effect.flip(hub.closeAll({ server })))._tag).toBe("RequestError")
      }
      expect(yield* hub.stats).toMatchObject({
        open: 2,
        totals: { opened: 6, closed: 4 },
        servers: { mail: { open: 1 } }
      })
      yield* hub.closeAll()
      expect(yield* hub.sessions).toEqual([])
    })
  )

  it.effect("at logout ends the merged notifications, and opens nothing afterwards", () =>
    Effect.gen(function* () {
      const { files, mail, hub, session } = yield* twoServers()
      yield* files.down
      const { heard, fiber } = yield* listenTo(session)
      yield* Effect.forkChild(hub.tools(ALICE))
      yield* advance(30_000)
      yield* mail.notify({ method: TOOLS_CHANGED })
      yield* settle
      expect(heard).toEqual([TOOLS_CHANGED])
      yield* atOnce(hub.closeAll(ALICE))
      yield* atOnce(Fiber.join(fiber))
      yield* files.up
      yield* advance(120_000)
      expect([yield* files.states, yield* mail.states]).toEqual([[], ["deleted"]])
    })
  )

  it.effect("at shutdown ends every session and stream, and refuses what follows", () =>
    Effect.gen(function* () {
      const [files, scope] = [yield* fakeNamed("files"), yield* Scope.make()]
      const { hub } = yield* Scope.provide(hubOf({ servers: () => ({ files: files.entry }) }), scope)
      const events = yield* Effect.forkChild(Stream.runCollect(hub.events))
      yield* settle
      const { fiber } = yield* listenTo(hub.session(ALICE))
      yield* hub.tools(ALICE)
      yield* atOnce(Scope.close(scope, Exit.void))
      yield* atOnce(Fiber.join(fiber))
      expect((yield* Fiber.join(events)).map(({ server, type }) => `${server} ${type}`)).toEqual([
        "files opened",
        "files closed"
      ])
      const late = [hub.tools(BOB), hub.session().ping(), hub.server("files").ping(), hub.reload()]
      for (const each of late)
        assert.strictEqual((yield* atOnce(Effect.flip<unknown, any, never>(each)))._tag, "PoolClosed")
    })
  )
})
