import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse, RequestId } from "@modelcontextprotocol/server"
import { Context, Exit, Option, Predicate, References, Tracer } from "effect"
import * as Headers from "effect/http/Headers"
import * as HttpTraceContext from "effect/http/HttpTraceContext"
import type { HostError } from "../HostError.ts"
import type { Ledger } from "./state/ledger.ts"

/** Requests that one connection may have in flight. */
export const MAX_CALLS = 1024
const MAX_NAME_LENGTH = 128

export const isRequest = (message: JSONRPCMessage): message is JSONRPCRequest => "method" in message && "id" in message

export const isResponse = (message: JSONRPCMessage): message is JSONRPCResponse => !("method" in message)

/** The request that this message cancels, if it is a cancellation. */
export const cancelledBy = (message: JSONRPCMessage): RequestId | undefined =>
  "method" in message && message.method === "notifications/cancelled"
    ? (message.params?.requestId as RequestId | undefined)
    : undefined

/** One request in flight. */
export interface Call {
  readonly method: string
  readonly span: Tracer.Span | undefined
  readonly startedAt: bigint
  /** Set when its handler was turned away before it did anything, so that HTTP can say "try again". */
  refusal: HostError | undefined
  /** Gets its response, or nothing if it was cancelled. */
  readonly onEnd: (response: JSONRPCResponse | undefined, call: Call) => void
  /** Where messages that relate to it go, if not to the connection at large. */
  readonly send?: ((message: JSONRPCMessage) => void) | undefined
}

const clip = (text: string): string => text.slice(0, MAX_NAME_LENGTH)

const parentOf = ({ params }: JSONRPCRequest): Option.Option<Tracer.AnySpan> => {
  const traceparent = params?._meta?.traceparent
  return Predicate.isString(traceparent) && traceparent.length <= MAX_NAME_LENGTH
    ? HttpTraceContext.w3c(Headers.fromRecordUnsafe({ traceparent }))
    : Option.none()
}

/** Follows OpenTelemetry's conventions for MCP, less the session id, arguments and URIs, which may be secret. */
const startSpan = ({ supervisor }: Ledger, request: JSONRPCRequest, network: string | undefined) => {
  const { context, clock } = supervisor
  if (!Context.get(context, References.TracerEnabled)) return undefined
  const method = clip(request.method)
  const named = method === "tools/call" || method === "prompts/get"
  const target = named && Predicate.isString(request.params?.name) ? clip(request.params.name) : undefined
  const parent = parentOf(request)
  const span = Context.get(context, Tracer.Tracer).span({
    name: target === undefined ? method : `${method} ${target}`,
    kind: "server",
    parent,
    root: Option.isNone(parent),
    sampled: Option.isNone(parent) || parent.value.sampled,
    annotations: Context.empty(),
    links: [],
    startTime: clock.currentTimeNanosUnsafe()
  })
  span.attribute("mcp.method.name", method)
  span.attribute("jsonrpc.request.id", clip(String(request.id)))
  if (network) span.attribute("network.protocol.name", network)
  if (target !== undefined) span.attribute(method === "tools/call" ? "gen_ai.tool.name" : "gen_ai.prompt.name", target)
  if (method === "tools/call") span.attribute("gen_ai.operation.name", "execute_tool")
  return span
}

const outcomeOf = (response: JSONRPCResponse | undefined): "ok" | "tool_error" | "error" | "cancelled" => {
  if (!response) return "cancelled"
  if ("error" in response) return "error"
  return response.result?.isError === true ? "tool_error" : "ok"
}

/** A connection's requests in flight. Each ends exactly once: answered, cancelled, or cut off by a close. */
export class Calls {
  private readonly ledger: Ledger
  private readonly network: string | undefined
  private readonly pending = new Map<RequestId, Call>()

  constructor(ledger: Ledger, network: string | undefined) {
    this.ledger = ledger
    this.network = network
  }

  get size(): number {
    return this.pending.size
  }

  get(id: RequestId): Call | undefined {
    return this.pending.get(id)
  }

  /** The one call in flight, if there is just one. */
  get sole(): Call | undefined {
    return this.pending.size === 1 ? this.pending.values().next().value : undefined
  }

  begin(request: JSONRPCRequest, onEnd: Call["onEnd"], send?: Call["send"]): void {
    const span = startSpan(this.ledger, request, this.network)
    const startedAt = this.ledger.supervisor.clock.monotonicTimeNanosUnsafe()
    this.pending.set(request.id, { method: request.method, span, startedAt, refusal: undefined, onEnd, send })
  }

  end(id: RequestId | undefined, response: JSONRPCResponse | undefined): void {
    const call = id === undefined ? undefined : this.pending.get(id)
    if (id === undefined || !call) return
    this.pending.delete(id)
    const { supervisor, telemetry } = this.ledger
    const outcome = outcomeOf(response)
    telemetry.called(call.method, outcome, Number(supervisor.clock.monotonicTimeNanosUnsafe() - call.startedAt) / 1e9)
    const code = response && "error" in response ? String(response.error.code) : undefined
    if (code !== undefined) call.span?.attribute("rpc.response.status_code", code)
    if (outcome !== "ok") call.span?.attribute("error.type", code ?? outcome)
    call.span?.end(supervisor.clock.currentTimeNanosUnsafe(), outcome === "ok" ? Exit.void : Exit.fail(code ?? outcome))
    call.onEnd(response, call)
  }

  /** Answers every call in flight with an error. */
  cutOff(reason: string): void {
    for (const id of [...this.pending.keys()]) this.end(id, cutOff(id, reason))
  }
}

/** In place of a response that could not be serialized. */
export const unsendable = ({ id }: JSONRPCResponse): JSONRPCResponse => ({
  jsonrpc: "2.0",
  id,
  error: { code: -32603, message: "The handler ran, but its result is not JSON." }
})

/** Its wording avoids what clients take for "the session is gone" or "the connection failed", and then repeat. */
export const cutOff = (id: RequestId, reason: string): JSONRPCResponse => ({
  jsonrpc: "2.0",
  id,
  error: {
    code: -32603,
    message: `The server stopped this call (${reason}) before it had finished. It may have run.`,
    data: { _tag: "OutcomeUnknown", reason }
  }
})
