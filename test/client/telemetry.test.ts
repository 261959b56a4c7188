import { inspect } from "node:util"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Metric, Option, Tracer } from "effect"
import * as PrometheusMetrics from "effect/observability/PrometheusMetrics"
import { Endpoint, SessionPool } from "mcp-sessions"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { advance, captureLogs, times, until, withFake } from "../support/pool.ts"

const ownRegistry = Effect.provideServiceEffect(
  Metric.MetricRegistry,
  Effect.sync(() => new Map())
)

/** The value of the series with this name and these labels. */
const sample = (text: string, name: string, ...labels: Array<string>) =>
  Number(
    text
      .split("\n")
      .find((line) => line.startsWith(`${name}{`) && labels.every((label) => line.includes(label)))
      ?.split(" ")
      .at(-1)
  )

describe("metrics", () => {
  it.effect("tell states, opens, losses, evictions, waits and outcomes, with bounded labels", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake({ name: "search", capacity: 1 })
      yield* pool.session({ principal: "a" }).ping()
      yield* fake.forgetSessions
      yield* Effect.flip(pool.session({ principal: "a" }).callTool("fail"))
      yield* Effect.forkChild(pool.session({ principal: "a" }).callTool("sleep", { seconds: 2 }))
      yield* Effect.forkChild(times(30, (n) => Effect.ignore(pool.session({ principal: "b" }).request(`custom/${n}`))))
      yield* advance("1 second")
      const during = yield* PrometheusMetrics.format()
      assert.deepStrictEqual(
        [sample(during, "mcp_sessions_pool_sessions", "busy"), sample(during, "mcp_sessions_pool_waiting")],
        [1, 30]
      )
      yield* advance("1 second")
      const text = yield* PrometheusMetrics.format()
      const of = (name: string, ...labels: Array<string>) =>
        sample(text, `mcp_sessions_pool_${name}`, 'pool="search"', ...labels)
      assert.deepStrictEqual([of("sessions", "busy"), of("sessions", "idle"), of("waiting")], [0, 1, 0])
      assert.deepStrictEqual(
        [of("opens_total", "fresh"), of("losses_total", "forgotten"), of("closes_total", "capacity")],
        [3, 1, 1]
      )
      assert.deepStrictEqual(
        [of("call_seconds_count", "tools/call", "ToolError"), of("call_seconds_sum", "tools/call", '"ok"')],
        [1, 2]
      )
      assert.deepStrictEqual([of("call_seconds_count", "other", "RequestError"), of("wait_seconds_sum")], [30, 60])
      assert.notInclude(text, "custom/")
    }).pipe(ownRegistry)
  )
})

describe("a call from the pool to the host", () => {
  it.live.each(["legacy", "modern"] as const)(
    "is one trace, and no credential is in it, a metric or a log (%s)",
    (protocol) => {
      const spans: Array<Tracer.NativeSpan> = []
      const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1] })
      const logs = captureLogs()
      return Effect.gen(function* () {
        const host = yield* SessionHost.make({
          server: AgentServer.make({ name: "helper", run: () => Effect.withSpan(Effect.succeed("hi"), "think") }),
          principal: ({ request }) =>
            request.headers.get("authorization") === "Bearer sk-good-secret" ? "alice" : undefined
        })
        const { url } = yield* host.listen({ port: 0 })
        const pool = yield* SessionPool.make({ endpoint: Endpoint.http(`${url}?key=url-secret`, { protocol }) })
        const as = (token: string) => pool.session({ headers: { authorization: `Bearer ${token}` } })
        yield* Effect.withSpan(as("sk-good-secret").callTool("helper", { request: "hello" }), "turn")
        yield* Effect.flip(as("sk-bad-secret").listTools())
        yield* Effect.flip(as("sk-good-secret").request("no/such"))
        const { sessionId = "sk-good-secret" } = yield* as("sk-good-secret").info
        yield* until(() => spans.every(({ status }) => status._tag === "Ended"))

        const lineage = (span: any): Array<string> => {
          const parent = spans.find(({ spanId }) => spanId === (Option.getOrUndefined(span.parent) as any)?.spanId)
          assert.strictEqual(parent?.traceId ?? span.traceId, span.traceId)
          return [...(parent ? lineage(parent) : []), `${span.kind} ${span.name}`]
        }
        assert.deepStrictEqual(lineage(spans.find(({ name }) => name === "think")), [
          "internal turn",
          "client tools/call helper",
          "server tools/call helper",
          "internal think"
        ])
        const attributes = (name: string) =>
          Object.fromEntries(spans.find((span) => span.kind === "client" && span.name === name)!.attributes)
        assert.include(attributes("tools/call helper"), {
          "mcp.method.name": "tools/call",
          "gen_ai.tool.name": "helper",
          "server.address": "127.0.0.1"
        })
        assert.include(attributes("tools/list"), { "error.type": "Unauthorized" })
        assert.include(attributes("no/such"), { "error.type": "-32601", "rpc.response.status_code": "-32601" })

        const metrics = yield* PrometheusMetrics.format()
        assert.match(metrics, /mcp_sessions_pool_call_seconds/)
        assert.match(metrics, /mcp_sessions_reaper_backlog/)
        const everything = inspect(
          [
            spans.map(({ name, attributes, events, status }) => [name, attributes, events, status]),
            metrics,
            logs.lines
          ],
          {
            depth: 10,
            maxStringLength: null
          }
        )
        for (const secret of ["sk-good-secret", "sk-bad-secret", "url-secret", sessionId])
          assert.notInclude(everything, secret)
      }).pipe(Effect.scoped, Effect.withTracer(tracer), Effect.provide(logs.layer), ownRegistry)
    }
  )
})

describe("warnings", () => {
  it.effect("name a header that changes on every request, once, and not its value", () =>
    Effect.gen(function* () {
      const { pool, logs } = yield* withFake({ capacity: 5 })
      for (let n = 0; n < 100; n++)
        yield* pool.session({ principal: "a", headers: { "x-tenant": "t", "X-Nonce": `value-${n}` } }).ping()
      assert.lengthOf(logs, 1)
      assert.match(logs[0], /header x-nonce .* ignoreHeaders/)
      assert.notInclude(logs[0], "value-")
    })
  )

  it.effect("are not given for many users", () =>
    Effect.gen(function* () {
      const { pool, logs } = yield* withFake({ capacity: 5 })
      for (let n = 0; n < 100; n++) yield* pool.session({ principal: `${n}`, headers: { "x-tenant": `${n}` } }).ping()
      assert.isEmpty(logs)
    })
  )

  it.effect("tell of a lease that is held far too long, once", () =>
    Effect.gen(function* () {
      const { pool, logs } = yield* withFake()
      yield* Effect.scoped(pool.lease())
      yield* advance("1 hour")
      yield* times(2, () => pool.lease())
      yield* advance("29 minutes")
      assert.isEmpty(logs)
      yield* advance("5 hours")
      assert.lengthOf(logs, 1)
      assert.match(logs[0], /lease has been held/)
    })
  )
})
