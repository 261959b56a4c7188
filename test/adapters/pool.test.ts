import { AsyncLocalStorage } from "node:async_hooks"
import { setTimeout } from "node:timers/promises"
import { assert, describe, it } from "@effect/vitest"
import { Effect } from "effect"
import * as Effectful from "mcp-sessions"
import { createSessionPool, Endpoint, InvalidConfig, metrics, SessionTerminated, ToolError } from "mcp-sessions/promise"
import { FakeServer } from "mcp-sessions/testing"
import { sdkServer } from "../support/httpServer.ts"
import { textOf, until } from "../support/pool.ts"

const withServer = (test: (server: any, create: (options?: object) => Promise<any>) => Promise<void>) => () =>
  Effect.gen(function* () {
    const server = yield* sdkServer()
    const pools: Array<any> = []
    yield* Effect.addFinalizer(() =>
      Effect.promise(() => Promise.all(pools.map((pool) => pool[Symbol.asyncDispose]())))
    )
    const create = async (options = {}) =>
      pools[pools.push(await createSessionPool({ endpoint: Endpoint.http(server.url), ...options })) - 1]
    yield* Effect.promise(() => test(server, create))
  })

const rejection = (promise: Promise<unknown>): Promise<any> =>
  promise.then(
    () => assert.fail("it resolved"),
    (error) => error
  )

describe("the Promise pool", () => {
  it.live(
    "heals, and rejects with the same classes as the Effect one",
    withServer(async (server, create) => {
      const pool = await create({ name: "promised" })
      await pool.session().callTool("count")
      server.sessions.clear()
      assert.strictEqual(textOf(await pool.session().callTool("count")), "1")
      assert.instanceOf(await rejection(pool.session().callTool("echo", { text: 1 })), ToolError)
      assert.strictEqual(ToolError, Effectful.ToolError)
      assert.instanceOf(await rejection(create({ capacty: 1 })), InvalidConfig)
      assert.instanceOf(await rejection(createSessionPool(undefined as any)), InvalidConfig)
      assert.match(metrics(), /mcp_sessions_pool_losses_total\{.*pool="promised".*\} 1/)
    })
  )

  it.live(
    "cancels on the server when the signal aborts, and rejects with its reason",
    withServer(async (server, create) => {
      const controller = new AbortController()
      const call = rejection((await create()).session().callTool("wait", {}, { signal: controller.signal }))
      await Effect.runPromise(until(() => server.runs === 1))
      controller.abort("enough")
      assert.strictEqual(await call, "enough")
      await Effect.runPromise(until(() => server.cancelled === 1))
    })
  )

  it.live(
    "runs async providers in each caller's AsyncLocalStorage, and onOpen in nobody's",
    withServer(async (server, create) => {
      const storage = new AsyncLocalStorage<string>()
      const opens: Array<unknown> = []
      const pool = await create({
        maxConcurrency: 1,
        headers: () => setTimeout(1).then(() => ({ authorization: `Bearer ${storage.getStore()}` })),
        meta: async () => ({ user: storage.getStore() }),
        onOpen: async ({ session }) => opens.push(storage.getStore(), textOf(await session.callTool("count")))
      })
      const echo = (text: string) =>
        storage.run(text, () => pool.session({ principal: "a" }).callTool("echo", { text }))
      await Promise.all(["1", "2", "3", "4"].map(echo))
      const sent = server.seen.filter(({ body }) => body?.params?.name === "echo")
      assert.sameMembers(
        sent.map(
          ({ req, body: { params } }) => `${req.headers.authorization} ${params._meta.user} ${params.arguments.text}`
        ),
        ["Bearer 1 1 1", "Bearer 2 2 2", "Bearer 3 3 3", "Bearer 4 4 4"]
      )
      assert.deepStrictEqual(opens, [undefined, "1"])
    })
  )

  it.live(
    "pins a lease until it is released, and ends its events at shutdown",
    withServer(async (server, create) => {
      const pool = await create()
      const told: Array<string> = []
      const reading = (async () => {
        for await (const event of pool.events) told.push(event.type)
      })()
      const lease = await pool.lease()
      assert.strictEqual((await pool.stats()).busy, 1)
      server.sessions.clear()
      assert.instanceOf(await rejection(lease.ping()), SessionTerminated)
      await lease.release()
      await Promise.all([pool.shutdown(), pool.shutdown(), reading])
      assert.deepStrictEqual(told, ["opened", "lost", "closed"])
      assert.strictEqual((await rejection(pool.session().ping()))._tag, "PoolClosed")
    })
  )

  it.live("takes async handlers and a logger", () =>
    Effect.gen(function* () {
      const fake = yield* FakeServer.make({
        tools: {
          ask: ({ ask, progress }) =>
            Effect.andThen(progress({ progress: 1 }), Effect.map(ask("roots/list"), JSON.stringify))
        }
      })
      yield* Effect.promise(async () => {
        const entries: Array<any> = []
        const handlers = { roots: async () => ({ roots: [{ uri: "file:///a" }] }) }
        const pool = await createSessionPool({
          endpoint: fake.endpoint,
          handlers,
          logger: (entry) => entries.push(entry)
        })
        assert.include(
          textOf(await pool.session().callTool("ask", {}, { onProgress: () => Promise.reject(new Error("oops")) })),
          "file:///a"
        )
        await pool.shutdown()
        assert.deepStrictEqual(
          entries.map(({ level, message }) => [level, /onProgress failed/.test(message)]),
          [["Warn", true]]
        )
        assert.include(String(entries[0]!.cause), "oops")
      })
    })
  )
})
