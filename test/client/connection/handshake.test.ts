import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { advance, never, withFake } from "../../support/pool.ts"
import { HELLO, type Script, withScript } from "../../support/scripted.ts"

describe("a slow handshake", () => {
  it.effect.each(["initialize", "notifications/initialized"])("has openTimeout for %s, not requestTimeout", (method) =>
    Effect.gen(function* () {
      const { fake, pool, count } = yield* withFake({ requestTimeout: 1000, openTimeout: 5000, retry: never })
      yield* fake.failNext({ type: "delay", method, duration: 2500 })
      const ping = yield* Effect.forkChild(pool.session().ping())
      yield* advance(2500)
      yield* Fiber.join(ping)
      assert.strictEqual(yield* count("initialize"), 1)
      yield* fake.failNext({ type: "hang" })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().callTool("count")))
      yield* advance(1000)
      assert.include((yield* Fiber.join(call)).message, "1000 ms (requestTimeout)")
    })
  )
})

describe("a server without sessions", () => {
  const sessionless =
    (protocolVersion: string, onDiscover: Script): Script =>
    (seen) =>
      seen.method === "initialize"
        ? seen.response.answer({ id: seen.id, result: { ...HELLO, protocolVersion } })
        : seen.method === "server/discover" && onDiscover(seen)

  it.effect.each([401, 403, 429, 502, 503, "a cut", "silence"])("keeps its handshake when the probe meets %s", (fate) =>
    Effect.gen(function* () {
      const script = sessionless("2025-11-25", ({ response }) =>
        typeof fate === "number" ? response.send(fate) : void (fate === "a cut" && response.cut())
      )
      const { pool, session, sent } = yield* withScript(script, { requestTimeout: 2000, retry: never })
      const call = yield* Effect.forkChild(session.callTool("work"))
      yield* advance(1000)
      yield* Fiber.join(call)
      assert.strictEqual(sent("tools/call")[0]!.headers["mcp-protocol-version"], "2025-11-25")
      const probes = sent("server/discover").length
      yield* pool.session({ principal: "bob" }).ping()
      assert.lengthOf(sent("server/discover"), probes)
    })
  )

  it.effect("is not probed if it chose an older revision", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(sessionless("2025-03-26", () => false))
      assert.strictEqual((yield* session.info).revision, "2025-03-26")
      assert.isEmpty(sent("server/discover"))
    })
  )
})

describe("initialize that is refused with a list of revisions", () => {
  const refusal = (supported: Array<string>) => ({ code: -32602, message: "Unsupported", data: { supported } })
  const refusals: Record<string, Script> = {
    "in its data": ({ id, response }) =>
      response.answer({ id, error: refusal(["2024-11-05", "2025-03-26"]) }, { "mcp-session-id": "stillborn" }),
    "in the words of a 400": ({ response }) =>
      response.send(400, "Unsupported protocol version 2025-11-25 (supported: 2025-03-26, 2024-11-05)")
  }

  it.effect.each(Object.keys(refusals))("%s is sent again for the newest of them", (how) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript((seen) => {
        if (seen.method !== "initialize") return false
        const { id, params, response } = seen
        if (params.protocolVersion !== "2025-03-26") return refusals[how]!(seen)
        return response.answer(
          { id, result: { ...HELLO, protocolVersion: "2025-03-26" } },
          { "mcp-session-id": "good" }
        )
      })
      assert.include(yield* session.info, { revision: "2025-03-26", sessionId: "good" })
      assert.isUndefined(sent("initialize")[1]!.sessionId)
    })
  )

  it.effect.each([
    ["2025-03-26", 2],
    ["2023-01-01", 1]
  ] as const)("fails if %s is no way out", ([revision, tries]) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ id, response }) =>
        response.answer({ id, error: refusal([revision]) })
      )
      assert.include(yield* Effect.flip(session.ping()), { _tag: "RequestError", code: -32602 })
      assert.lengthOf(sent("initialize"), tries)
    })
  )
})

describe("an answer to initialize", () => {
  it.effect("is used without the parts that are malformed", () =>
    Effect.gen(function* () {
      const result = {
        ...HELLO,
        capabilities: { tools: { listChanged: null }, resources: { subscribe: true, listChanged: 0 }, prompts: null },
        serverInfo: { ...HELLO.serverInfo, title: null },
        instructions: null
      }
      const { session } = yield* withScript(
        ({ method, id, response }) => method === "initialize" && response.answer({ id, result })
      )
      assert.deepInclude(yield* session.info, {
        capabilities: { tools: {}, resources: { subscribe: true } },
        server: HELLO.serverInfo,
        instructions: undefined
      })
    })
  )
})
