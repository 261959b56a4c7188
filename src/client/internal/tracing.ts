/** Client spans, by OpenTelemetry's conventions for MCP. */
import { Cause, Clock, Context, Effect, Exit, Tracer } from "effect"
import type { SessionError } from "../../transport/Failures.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import type { Call } from "./call.ts"

/** With no tracer and no parent, nobody could ever see a span. */
export const isTraced = (context: Context.Context<never>): boolean =>
  Context.get(context, Tracer.Tracer) !== Tracer.nativeTracer ||
  Context.getOrUndefined(context, Tracer.ParentSpan) !== undefined

const attributesOf = ({ operation: { method, target } }: Call, { url }: Connector): Record<string, unknown> => ({
  "mcp.method.name": method,
  ...(method === "tools/call" && { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": target }),
  ...(method === "prompts/get" && { "gen_ai.prompt.name": target }),
  "network.transport": url ? "tcp" : "pipe",
  ...(url && {
    "server.address": url.hostname,
    "server.port": Number(url.port || (url.protocol === "https:" ? 443 : 80))
  })
})

/** The span learns the tag and the message, and no result, cause or URL, where a credential could be. */
const conclude = (span: Tracer.Span, exit: Exit.Exit<unknown, SessionError>): Exit.Exit<void, unknown> => {
  if (Exit.isSuccess(exit)) return Exit.void
  const error = exit.cause.reasons.find(Cause.isFailReason)?.error
  if (!error) return Exit.failCause(exit.cause)
  span.attribute("error.type", error._tag === "ToolError" ? "tool_error" : error._tag)
  if ("code" in error && error.code !== undefined) span.attribute("rpc.response.status_code", String(error.code))
  return Exit.fail(Object.assign(new Error(error.message), { name: error._tag }))
}

export const traced = <A>(
  effect: Effect.Effect<A, SessionError>,
  call: Call,
  connector: Connector
): Effect.Effect<A, SessionError> => {
  const { method, target } = call.operation
  const name = target === undefined ? method : `${method} ${target}`
  return Effect.acquireUseRelease(
    Effect.makeSpan(name, { kind: "client", attributes: attributesOf(call, connector) }),
    (span) => {
      if (/^[0-9a-f]{32}$/.test(span.traceId)) {
        call.meta = { traceparent: `00-${span.traceId}-${span.spanId}-${span.sampled ? "01" : "00"}`, ...call.meta }
      }
      return Effect.withParentSpan(effect, span)
    },
    (span, exit) =>
      Effect.map(Clock.currentTimeNanos, (now) => {
        const revision = call.connection?.channel.revision
        if (revision) span.attribute("mcp.protocol.version", revision)
        if (call.outgoing) span.attribute("jsonrpc.request.id", call.outgoing.id)
        span.end(now, conclude(span, exit))
      })
  )
}
