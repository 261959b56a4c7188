import { assert, describe, it } from "@effect/vitest"
import { getRequestListener } from "@hono/node-server"
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server"
import { Effect, Fiber, Stream } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { z } from "zod"
import { killFirstRunOf } from "../../support/defects.ts"
import { listen, sdkServer } from "../../support/httpServer.ts"
import { advance, never, textOf, until } from "../../support/pool.ts"
import { withScript } from "../../support/scripted.ts"

const say = (value: unknown) => ({ content: [{ type: "text" as const, text: String(value) }] })

const modernServer = Effect.fnUntraced(function* (legacy: "reject" | "stateless" = "reject") {
  const state = {
    methods: [] as Array<string>,
    started: 0,
    cancelled: 0,
    divert: (_: any, __: Request): any => undefined
  }
  const factory = () => {
    const server = new McpServer({ name: "modern", version: "2.0.0" })
    server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, ({ text }) => say(text))
    const region = z.string().meta({ "x-mcp-header": "Region" })
    server.registerTool("région", { inputSchema: z.object({ region }) }, ({ region }) => say(region))
    server.registerTool("wait", {}, ({ mcpReq }) => {
      state.started++
      return new Promise((resolve) => mcpReq.signal.addEventListener("abort", () => resolve(say(++state.cancelled))))
    })
    server.registerTool("greet", {}, ({ mcpReq }) => {
      state.started++
      const answer = acceptedContent(mcpReq.inputResponses, "who")
      const requestedSchema = { type: "object", properties: { name: { type: "string" } } } as const
      return answer
        ? say(`Hello, ${answer.name}`)
        : inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who?", requestedSchema }) } })
    })
    return server
  }
  const handler = createMcpHandler(factory, { legacy })
  yield* Effect.addFinalizer(() => Effect.promise(() => handler.close()))
  const serve = async (request: Request) => {
    const body: any = await request
      .clone()
      .json()
      .catch(() => undefined)
    state.methods.push(body?.method ?? request.method)
    return state.divert(body, request) ?? handler.fetch(request)
  }
  const { url } = yield* listen(getRequestListener(serve, { overrideGlobalObjects: false }))
  return Object.assign(state, { url, handler })
})

const elicitation = () => ({ action: "accept", content: { name: "Ada" } }) as const

describe("a server that speaks only 2026-07-28", () => {
  it.live("is found once, and gets no handshake, GET or DELETE after that", () =>
    Effect.gen(function* () {
      const server = yield* modernServer()
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })
      assert.strictEqual(textOf(yield* pool.session({ principal: "a" }).callTool("echo", { text: "hi" })), "hi")
      assert.deepInclude(yield* pool.session({ principal: "b" }).info, {
        revision: "2026-07-28",
        sessionId: undefined,
        server: { name: "modern", version: "2.0.0" }
      })
      yield* pool.closeAll()
      assert.deepStrictEqual(server.methods, [
        "initialize",
        "server/discover",
        "tools/list",
        "tools/call",
        "server/discover"
      ])
    })
  )

  it.live("answers ping and lists, and an unknown method costs no session", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http((yield* modernServer()).url, { protocol: "modern" })
      })
      yield* pool.session().ping()
      assert.deepStrictEqual(yield* pool.session().listPrompts(), [])
      assert.include(yield* Effect.flip(pool.session().request("no/such")), { _tag: "RequestError", code: -32601 })
      assert.include((yield* pool.stats).totals, { opened: 1, lost: 0 })
    })
  )

  it.live("gets the headers that its tool wants mirrored, without a list first", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http((yield* modernServer()).url) })
      assert.strictEqual(textOf(yield* pool.session().callTool("région", { region: " süd\r\nx: y" })), " süd\r\nx: y")
    })
  )

  it.live("has its questions answered by the call's own handler", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http((yield* modernServer()).url) })
      assert.strictEqual(
        textOf(yield* pool.session().callTool("greet", {}, { handlers: { elicitation } })),
        "Hello, Ada"
      )
    })
  )

  it.live("repeats only the round that was refused, and never says that a begun call did not run", () =>
    Effect.gen(function* () {
      const server = yield* modernServer()
      let refusals = 1
      server.divert = (body) =>
        body?.params?.inputResponses && refusals-- > 0 ? new Response("", { status: 429 }) : undefined
      const options = { endpoint: Endpoint.http(server.url), handlers: { elicitation } }
      assert.strictEqual(textOf(yield* (yield* SessionPool.make(options)).session().callTool("greet")), "Hello, Ada")
      assert.strictEqual(server.started, 2)
      refusals = 1
      const error = yield* Effect.flip(
        (yield* SessionPool.make({ ...options, retry: never })).session().callTool("greet")
      )
      assert.include(error, { _tag: "OutcomeUnknown", reason: "unfinished" })
    })
  )

  it.live("has a call that waits for a handler ended by close, like any other in flight", () =>
    Effect.gen(function* () {
      const server = yield* modernServer()
      let asking = false
      const elicitation = () =>
        Effect.acquireUseRelease(
          Effect.sync(() => (asking = true)),
          () => Effect.never,
          () => Effect.sync(() => (asking = false))
        )
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url), drainTimeout: 0 })
      const call = yield* Effect.forkChild(
        Effect.flip(pool.session().callTool("greet", {}, { handlers: { elicitation }, timeout: "10 seconds" }))
      )
      yield* until(() => asking)
      yield* pool.close()
      assert.include(yield* Fiber.join(call), { _tag: "OutcomeUnknown", reason: "closed" })
      assert.isFalse(asking)
    })
  )

  it.live("sees an interrupted call cancelled", () =>
    Effect.gen(function* () {
      const server = yield* modernServer()
      const call = yield* Effect.forkChild(
        (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session().callTool("wait")
      )
      yield* until(() => server.started === 1)
      yield* Fiber.interrupt(call)
      yield* until(() => server.cancelled === 1)
      assert.notInclude(server.methods, "notifications/cancelled")
    })
  )

  it.live.each([0, 1])("is subscribed to for list changes, after %i defects in that loop", (defects) =>
    Effect.gen(function* () {
      const killed = yield* killFirstRunOf(defects ? "subscription" : "no task")
      const server = yield* modernServer()
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })
      const heard = yield* Effect.forkChild(Stream.runHead(pool.session().notifications))
      yield* until(() => {
        server.handler.notify.toolsChanged()
        return heard.pollUnsafe() !== undefined
      })
      assert.deepNestedInclude(yield* Fiber.join(heard), { "value.method": "notifications/tools/list_changed" })
      assert.strictEqual(killed.deaths, defects)
    })
  )

  it.live.each(["callTool", "request"])(
    "has mirrored headers on a session's first %s, for a gateway that needs them",
    (how) =>
      Effect.gen(function* () {
        const server = yield* modernServer()
        server.divert = (body, { headers }) =>
          body?.method === "tools/call" && !headers.has("mcp-param-region")
            ? new Response("No route", { status: 421 })
            : undefined
        const session = (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session()
        const args = { region: "eu" }
        const call =
          how === "callTool"
            ? session.callTool("région", args)
            : session.request("tools/call", { name: "région", arguments: args })
        const results = yield* Effect.all([call, call, call], { concurrency: 3 })
        assert.deepStrictEqual(results.map(textOf as any), ["eu", "eu", "eu"])
        assert.lengthOf(
          server.methods.filter((method) => method === "tools/list"),
          1
        )
      })
  )

  it.effect.each([
    ["1 minute", 5000],
    ["2 seconds", 1000]
  ] as const)("has a call of %s held up briefly by a slow listing, which goes on for later calls", ([timeout, wait]) =>
    Effect.gen(function* () {
      const discovered = { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } }
      const { session, sent } = yield* withScript(
        ({ method, id, response }) =>
          method === "server/discover" ? response.answer({ id, result: discovered }) : method === "tools/list",
        {},
        { protocol: "modern" }
      )
      const call = session.callTool("route", { region: "eu" }, { timeout })
      yield* Effect.forkChild(call)
      yield* advance(wait - 1)
      assert.lengthOf(sent("tools/call"), 0)
      yield* advance(1)
      assert.lengthOf(sent("tools/call"), 1)
      const inputSchema = { type: "object", properties: { region: { type: "string", "x-mcp-header": "Region" } } }
      const { id, response } = sent("tools/list")[0]!
      response.answer({ id, result: { tools: [{ name: "route", inputSchema }] } })
      yield* call
      assert.deepStrictEqual([sent("tools/list").length, sent("tools/call")[1]!.headers["mcp-param-region"]], [1, "eu"])
    })
  )

  it.live("is reached over stdio with one process", () =>
    Effect.gen(function* () {
      let spawns = 0
      const endpoint = Endpoint.stdio(process.execPath, ["test/support/programs/modernStdio.mjs"])
      const session = (yield* SessionPool.make({ endpoint, env: () => ({ N: `${++spawns}` }) })).session()
      assert.match(textOf(yield* session.callTool("pid")), /^\d+$/)
      assert.deepStrictEqual([(yield* session.info).revision, spawns], ["2026-07-28", 1])
    })
  )

  it.live("is refused by name with protocol: legacy", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http((yield* modernServer()).url, { protocol: "legacy" })
      })
      assert.include(yield* Effect.flip(pool.session().ping()), { _tag: "RequestError", code: -32022 })
    })
  )
})

describe("protocol: auto", () => {
  it.live("takes the newer revision where no session is on offer, and a 429 does not decide", () =>
    Effect.gen(function* () {
      const server = yield* modernServer("stateless")
      let refusals = 1
      server.divert = (body) =>
        body?.method === "server/discover" && refusals-- > 0 ? new Response("", { status: 429 }) : undefined
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })
      assert.strictEqual((yield* pool.session().info).revision, "2026-07-28")
    })
  )

  it.live("follows a server that is rolled back to sessions, and forward again", () =>
    Effect.gen(function* () {
      const [server, old] = [yield* modernServer(), yield* sdkServer()]
      const session = (yield* SessionPool.make({ endpoint: Endpoint.http(server.url, { listen: false }) })).session()
      const revision = Effect.andThen(
        session.callTool("echo", { text: "hi" }),
        Effect.map(session.info, (info) => info.revision)
      )
      assert.strictEqual(yield* revision, "2026-07-28")
      server.divert = (body, { method, headers }) => fetch(old.url, { method, headers, body: JSON.stringify(body) })
      assert.strictEqual(yield* revision, "2025-11-25")
      assert.strictEqual(old.runs, 1)
      server.divert = () => undefined
      assert.strictEqual(yield* revision, "2026-07-28")
    })
  )
})
