import { inspect } from "node:util"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Metric, Option, Stream, Tracer } from "effect"
import * as PrometheusMetrics from "effect/observability/PrometheusMetrics"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { captureLogs, settle } from "./support/app.ts"
import { Wire } from "./support/wire.ts"

const { promise } = Effect
const [traceId, spanId] = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"]

const observe = Effect.fnUntraced(function* () {
  const spans: Array<Tracer.Span> = []
  const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1]! })
  const { logs, layer } = captureLogs()
  const host = yield* SessionHost.make({
    name: "helper",
    drainTimeout: 0,
    principal: () => "alice",
    server: AgentServer.make({
      name: "agent",
      run: ({ request }) => Effect.withSpan(request === "fail" ? Effect.die("bug") : Effect.succeed("ok"), "think")
    }),
    conversations: { delete: () => Effect.fail("down") }
  }).pipe(Effect.withTracer(tracer), Effect.provide(layer))
  return { host, spans, logs, wire: new Wire(host.fetch).with({ authorization: "Bearer s3cret" }) }
})

describe("a host's telemetry", () => {
  it.effect.each(["legacy", "modern"] as const)("continues the caller's trace in a server span (%s)", (era) =>
    Effect.gen(function* () {
      const { wire, spans } = yield* observe()
      const client = era === "legacy" ? yield* promise(() => wire.open()) : wire.in(era)
      const call = (request: string, traceparent: string) =>
        promise(() => client.request("tools/call", { name: "agent", arguments: { request }, _meta: { traceparent } }))
      yield* call("a", `00-${traceId}-${spanId}-01`)
      yield* call("fail", "nonsense")
      const [good, bad] = spans.filter(({ name }) => name === "tools/call agent") as [Tracer.Span, Tracer.Span]
      assert.deepInclude(good, { kind: "server", traceId })
      assert.strictEqual(Option.getOrThrow(good.parent).spanId, spanId)
      assert.deepInclude(Object.fromEntries(good.attributes), {
        "mcp.method.name": "tools/call",
        "gen_ai.tool.name": "agent"
      })
      assert.strictEqual(Option.getOrThrow(spans.find(({ name }) => name === "think")!.parent), good)
      assert.deepStrictEqual(
        [good.attributes.get("error.type"), bad.attributes.get("error.type")],
        [undefined, "tool_error"]
      )
      assert.isTrue(Option.isNone(bad.parent) && spans.every(({ status }) => status._tag === "Ended"))
    })
  )

  it.effect("counts with bounded labels, and shows no credential or session id anywhere", () =>
    Effect.gen(function* () {
      const { host, wire, spans, logs } = yield* observe()
      const events: Array<unknown> = []
      yield* Effect.forkChild(Stream.runForEach(host.events, (event) => Effect.sync(() => events.push(event))))
      const [kept, ended] = yield* promise(() => Promise.all([wire.open(), wire.open()]))
      const answers = yield* promise(async () => {
        await ended.ask("fail")
        await kept.request("made/up")
        await ended.close()
        return (await ended.ask("a")).messages
      })
      yield* settle
      const text = yield* PrometheusMetrics.format()
      for (const line of [
        'mcp_sessions_host_sessions{name="helper",state="idle"} 1',
        'mcp_sessions_host_sessions{name="helper",state="busy"} 0',
        'mcp_sessions_host_opens_total{name="helper",kind="new"} 2',
        'mcp_sessions_host_closes_total{name="helper",reason="closed"} 1',
        'mcp_sessions_host_conversations_total{name="helper",event="created"} 1',
        'mcp_sessions_host_refusals_total{name="helper",status="404"} 1',
        'mcp_sessions_host_call_seconds_count{name="helper",method="other",outcome="error"} 1',
        'mcp_sessions_reaper_backlog{name="helper"} 1',
        'mcp_sessions_reaper_failures_total{name="helper",reason="delete"} 1'
      ]) {
        assert.include(text, line)
      }
      assert.isTrue([spans, logs, events].every(({ length }) => length > 0))
      const everything = inspect([text, spans, logs, events, answers], { depth: 8, maxStringLength: null })
      for (const secret of ["s3cret", kept.sessionId, ended.sessionId]) assert.notInclude(everything, secret)
    }).pipe(Effect.provideService(Metric.MetricRegistry, new Map()))
  )
})
