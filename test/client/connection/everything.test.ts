import { afterAll, assert, beforeAll, describe, it } from "@effect/vitest"
import { Effect, Fiber, Schema, Stream } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { type Everything, everythingPath, startEverything } from "../../../examples/demo/everything.ts"
import { patient, textOf, times } from "../../support/pool.ts"

const servers: Record<string, Everything> = {}
beforeAll(async () => {
  ;[servers.http, servers.sse] = await Promise.all([startEverything(), startEverything("sse")])
})
afterAll(() => Promise.all(Object.values(servers).map((server) => server.kill())))

const endpoints = {
  http: () => Endpoint.http(servers.http.url),
  sse: () => Endpoint.sse(servers.sse.url),
  stdio: () => Endpoint.stdio(process.execPath, [everythingPath, "stdio"])
}

describe.each(["http", "sse", "stdio"] as const)("server-everything over %s", (transport) => {
  it.live("serves tools, resources, prompts, completion and progress", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({ endpoint: endpoints[transport]() })
      const session = pool.session()
      assert.strictEqual(textOf(yield* session.callTool("echo", { message: "hé\n😀" })), "Echo: hé\n😀")
      assert.include(
        (yield* session.listTools()).map(({ name }) => name),
        "get-sum"
      )

      const [resource] = yield* session.listResources()
      assert.strictEqual((yield* session.readResource(resource.uri)).contents[0].uri, resource.uri)
      assert.isNotEmpty(yield* session.listResourceTemplates())

      assert.include(
        (yield* session.listPrompts()).map(({ name }) => name),
        "args-prompt"
      )
      assert.include(JSON.stringify(yield* session.getPrompt("args-prompt", { city: "Oslo" })), "Oslo")
      const ref = { type: "ref/prompt", name: "completable-prompt" } as const
      const { completion } = yield* session.complete({ ref, argument: { name: "department", value: "Eng" } })
      assert.deepStrictEqual(completion.values, ["Engineering"])

      const seen: Array<number> = []
      const onProgress = ({ progress }) => seen.push(progress)
      yield* session.callTool("trigger-long-running-operation", { duration: 0.15, steps: 3 }, { onProgress })
      assert.deepStrictEqual(seen, [1, 2, 3])

      const schema = Schema.Struct({ temperature: Schema.Number })
      const weather = yield* session.callTool("get-structured-content", { location: "Chicago" }, { schema })
      assert.hasAllKeys(weather.structuredContent, ["temperature"])

      const invalid = yield* Effect.flip(session.callTool("get-sum", { a: "one" }))
      assert.strictEqual(invalid._tag, "ToolError")
      yield* session.ping()
      assert.strictEqual((yield* session.info).server?.name, "mcp-servers/everything")
      assert.strictEqual((yield* pool.stats).totals.opened, 1)
    })
  )

  it.live("answers elicitation, sampling and roots, and hears notifications", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({
        endpoint: endpoints[transport](),
        handlers: {
          elicitation: () => ({ action: "accept", content: { name: "Ada" } }),
          sampling: () =>
            Effect.succeed({ model: "none", role: "assistant", content: { type: "text", text: "sampled!" } }),
          roots: () => ({ roots: [{ uri: "file:///project", name: "project" }] })
        }
      })
      const session = pool.session()
      assert.include(textOf(yield* session.callTool("trigger-elicitation-request")), "Ada")
      assert.include(textOf(yield* session.callTool("trigger-sampling-request", { prompt: "hi" })), "sampled!")
      assert.include(textOf(yield* session.callTool("get-roots-list")), "file:///project")

      const logs = session.notifications.pipe(Stream.filter(({ method }) => method === "notifications/message"))
      const heard = yield* Effect.forkChild(Stream.runHead(logs))
      yield* session.callTool("toggle-simulated-logging")
      assert.strictEqual((yield* Fiber.join(heard))._tag, "Some")
      yield* session.callTool("toggle-simulated-logging")
    })
  )
})

describe.each(["http", "sse"] as const)("server-everything over %s, killed", (transport) => {
  it.live("gets 50 concurrent calls through its restart with one handshake", () =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({ endpoint: endpoints[transport](), retry: patient })
      yield* pool.session().ping()
      yield* Effect.promise(() => servers[transport].kill())
      yield* Effect.sleep(50)
      const calls = yield* Effect.forkChild(times(50, (n) => pool.session().callTool("echo", { message: `${n}` })))
      yield* Effect.promise(() => servers[transport].start())
      assert.deepStrictEqual(
        (yield* Fiber.join(calls)).map(textOf),
        Array.from({ length: 50 }, (_, n) => `Echo: ${n}`)
      )
      assert.include((yield* pool.stats).totals, { opened: 2, lost: 1 })
    })
  )

  it.live("reports a call that the kill cut as OutcomeUnknown, not as a timeout", () =>
    Effect.gen(function* () {
      // The reply's resume is tried for as long as requestTimeout.
      const limits = { requestTimeout: 2000, openTimeout: 30_000 }
      const pool = yield* SessionPool.make({ endpoint: endpoints[transport](), ...limits })
      let killed: Promise<void> | undefined
      const onProgress = () => {
        killed ??= servers[transport].kill()
      }
      const call = pool
        .session()
        .callTool("trigger-long-running-operation", { duration: 60, steps: 600 }, { onProgress })
      assert.include(yield* Effect.flip(call), { _tag: "OutcomeUnknown", reason: "cut" })
      yield* Effect.promise(() => killed!.then(servers[transport].start))
    })
  )
})
