/** Client spans, by OpenTelemetry's conventions for MCP. */
import { Cause, Clock, Context, Effect, Exit, Tracer } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { describeSpan } from "../../../protocol/spans.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Call } from "./model.ts"

/** With no tracer and no parent, nobody could ever see a span. */
export const isTraced = (context: Context.Context<never>): boolean =>
  Context.get(context, Tracer.Tracer) !== Tracer.nativeTracer ||
  Context.getOrUndefined(context, Tracer.ParentSpan) !== undefined

/** What tells the server of the current span. */
export const traceMeta: Effect.Effect<Params> = Effect.withFiber(({ context }) => {
  const span = Context.getOrUndefined(context, Tracer.ParentSpan)
  if (!span || !/^[0-9a-f]{32}$/.test(span.traceId)) return Effect.succeed({})
  return Effect.succeed({ traceparent: `00-${span.traceId}-${span.spanId}-${span.sampled ? "01" : "00"}` })
})

const networkAttributes = (url: URL | undefined): Params => ({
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
  const code = error._tag === "RequestError" ? error.code?.toString() : undefined
  span.attribute("error.type", code ?? (error._tag === "ToolError" ? "tool_error" : error._tag))
  if (code) span.attribute("rpc.response.status_code", code)
  return Exit.fail(Object.assign(new Error(error.message), { name: error._tag }))
}

export const traced = <A>(
  effect: Effect.Effect<A, SessionError>,
  { operation, history }: Call,
  url: URL | undefined
): Effect.Effect<A, SessionError> => {
  const { name, attributes } = describeSpan(operation.method, operation.params)
  return Effect.acquireUseRelease(
    Effect.makeSpan(name, { kind: "client", attributes: { ...attributes, ...networkAttributes(url) } }),
    (span) => Effect.withParentSpan(effect, span),
    (span, exit) =>
      Effect.map(Clock.currentTimeNanos, (now) => {
        const revision = history.connection?.channel.revision
        if (revision) span.attribute("mcp.protocol.version", revision)
        if (history.requestId) span.attribute("jsonrpc.request.id", history.requestId)
        span.end(now, conclude(span, exit))
      })
  )
}
