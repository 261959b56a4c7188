/** The one place that says what a fault means. Pure, so a table tests it. */
import { Predicate } from "effect"
import { PoolClosed } from "../../core/Errors.ts"
import { Code } from "../../protocol/messages.ts"
import { InvalidResult, RequestError, type SessionError, type SessionTerminated } from "../Failures.ts"
import type { Fault, HttpError } from "./channel.ts"
import { isBusy, isServerFailure, parseRetryAfter, rpcErrorOf } from "./faultTraits.ts"
import {
  type Circumstances,
  describeExit,
  quote,
  rejected,
  terminated,
  unanswered,
  unauthorized,
  unavailable
} from "./wording.ts"

interface Verdict {
  readonly error: SessionError
  /**
   * What the fault says of the session. `unclear`: it may be lost, and then this call did not run, so ping and ask
   * `judgeWithPing`. `suspect`: it may be lost, but that changes nothing for this call.
   */
  readonly session: "kept" | "lost" | "unclear" | "suspect"
}

/** Codes with which a server says that it read this request, and objects to it alone. */
const ABOUT_THE_REQUEST: ReadonlySet<number | undefined> = new Set([
  Code.parseError,
  Code.methodNotFound,
  Code.headerMismatch,
  Code.missingCapability
])

const ABOUT_THE_MESSAGE: ReadonlySet<number> = new Set([411, 413, 414, 415, 431])

/** With a `WWW-Authenticate` challenge, a "session" in the body is the user's login, unless it clearly is MCP's. */
const namesSession = ({ body, challenge }: HttpError): boolean =>
  challenge === undefined ? /session/i.test(body) : /session not found|mcp.session/i.test(body)

const kept = (error: SessionError): Verdict => ({ error, session: "kept" })

const WRONG_ADDRESS_ADVICE =
  'Check the URL and its transport: Endpoint.http speaks Streamable HTTP, and Endpoint.sse (or fallback: "sse") HTTP+SSE'

const judgeStatus = (fault: HttpError, circumstances: Circumstances): Verdict => {
  const { name, hasSession, opening, hasBegun } = circumstances
  const { status } = fault
  const rpc = rpcErrorOf(fault)
  const said = `HTTP ${status}${quote(rpc?.message ?? fault.body, circumstances)}`
  const retryAfter = parseRetryAfter(fault.retryAfter, circumstances.now)
  const named = hasSession && namesSession(fault)

  if (hasBegun || isServerFailure(fault)) {
    const error = unanswered(circumstances, "server-error", `the server failed (${said})`, { status })
    return { error, session: named || status === 404 ? "suspect" : "kept" }
  }
  if (isBusy(fault)) {
    const reason = status === 429 ? "rate-limited" : "overloaded"
    return kept(unavailable(circumstances, reason, `the server is busy (${said})`, { status, retryAfter }))
  }
  if (status === 401 || status === 403) {
    return { error: unauthorized(fault, said, circumstances), session: named ? "unclear" : "kept" }
  }
  const aboutRequest = ABOUT_THE_REQUEST.has(rpc?.code) || ABOUT_THE_MESSAGE.has(status)
  if (hasSession && status === 404 && !aboutRequest && (!rpc || (named && rpc.code !== Code.invalidParams))) {
    return { error: terminated(name, "forgotten", `the server has forgotten the session (${said})`), session: "lost" }
  }
  const advice = !hasSession && (status === 404 || status === 405) ? WRONG_ADDRESS_ADVICE : "Correct it"
  const message = `${name}: the server refused the request (${said}). ${advice}.`
  const error = rpc ? rejected(rpc, circumstances, status) : new RequestError({ reason: "http", message, status })
  // With no session there is none to lose, but a 400 may mean that the server now speaks another revision.
  const doubtful = hasSession || (status === 400 && !opening && rpc?.code !== Code.invalidParams)
  return { error, session: doubtful && !aboutRequest ? "unclear" : "kept" }
}

export const judge = (fault: Fault, circumstances: Circumstances): Verdict => {
  const { name, hasSession, opening } = circumstances
  switch (fault._tag) {
    case "HttpError":
      return judgeStatus(fault, circumstances)
    case "RpcError": {
      // A `SessionHost` answers with this error when it had to stop a call, which may have run.
      if (Predicate.isTagged(fault.error.data, "OutcomeUnknown")) {
        return kept(unanswered(circumstances, "server-error", "the server stopped the call before it had finished"))
      }
      const named = hasSession && /session/i.test(fault.error.message) && !ABOUT_THE_REQUEST.has(fault.error.code)
      const doubt = circumstances.hasBegun ? "suspect" : "unclear"
      return { error: rejected(fault.error, circumstances), session: named ? doubt : "kept" }
    }
    case "Unsent": {
      const code = /^[A-Z][A-Z\d_]+$/.test(fault.detail) ? { code: fault.detail } : undefined
      const cause = `could not reach the server${quote(fault.detail, circumstances)}`
      return kept(unavailable(circumstances, "connect", cause, code))
    }
    case "Unspawned":
      return kept(unavailable(circumstances, "spawn", `could not start ${fault.detail}`))
    case "Redirected": {
      const message = `${name}: the server answered with a redirect (HTTP ${fault.status}). Only 307 and 308 within the origin are followed, at most 5 times; use the final URL.`
      return kept(new RequestError({ reason: "redirect", message, status: fault.status }))
    }
    case "Misdirected": {
      const { detail, status } = fault
      return kept(new RequestError({ reason: "protocol", message: `${name}: ${detail}.`, ...(status && { status }) }))
    }
    case "Cut":
      return kept(unanswered(circumstances, "cut", `the reply was cut${quote(fault.detail, circumstances)}`))
    case "Silent": {
      const limit = `${fault.millis} ms (${opening ? "openTimeout" : "requestTimeout"})`
      if (fault.sent) return kept(unanswered(circumstances, "timeout", `the server was silent for ${limit}`))
      return kept(unavailable(circumstances, "timeout", `no connection within ${limit}`))
    }
    case "Malformed": {
      const cause = `the reply is malformed${quote(fault.detail, circumstances)}`
      return kept(
        opening
          ? new RequestError({ reason: "protocol", message: `${name}: ${cause}. Check that it is an MCP endpoint.` })
          : new InvalidResult({ reason: "malformed", message: `${name}: ${cause}. Assume that the call ran.` })
      )
    }
    case "Oversized": {
      const message = `${name}: the reply exceeds ${fault.limit} bytes. Ask for less, or raise maxMessageSize.`
      return kept(new InvalidResult({ reason: "too-large", message }))
    }
    case "Ended": {
      const { exit } = fault
      const cause = exit ? describeExit(exit) : "the event stream dropped"
      const error =
        fault.sent || opening
          ? unanswered(circumstances, exit ? "exit" : "cut", cause, exit && { exit })
          : terminated(name, exit ? "exit" : "disconnected", cause, exit)
      return { error, session: "lost" }
    }
    case "Closed": {
      const cause = fault.shutdown ? "the pool has shut down" : "the session was closed"
      if (fault.sent && !opening)
        return kept(unanswered(circumstances, "closed", `${cause} during the call (drainTimeout)`))
      const message = `${name}: ${cause}. The call did not run.`
      return kept(new PoolClosed({ reason: fault.shutdown ? "shutdown" : "closed", message }))
    }
  }
}

/** What a ping says of the session in which `fault` occurred. A `ping` of `undefined` was answered. */
const judgePing = (
  fault: Fault,
  ping: Fault | undefined,
  circumstances: Circumstances
): "alive" | "lost" | "unknown" => {
  if (!ping) return "alive"
  const { session, error } = judge(ping, circumstances)
  if (session === "lost") return "lost"
  if (session === "kept") return error._tag === "RequestError" || error._tag === "Unauthorized" ? "alive" : "unknown"
  const same =
    fault._tag === "HttpError"
      ? ping._tag === "HttpError" && ping.status === fault.status && rpcErrorOf(ping)?.code === rpcErrorOf(fault)?.code
      : ping._tag === "RpcError" && ping.error.message === rpcErrorOf(fault)?.message
  return same ? "lost" : "alive"
}

/** Settles a verdict that left the session in doubt: the request's failure, and the loss if the ping shows one. */
export const judgeWithPing = (
  fault: Fault,
  ping: Fault | undefined,
  circumstances: Circumstances
): { readonly error: SessionError; readonly loss?: SessionTerminated } => {
  const { name, hasSession } = circumstances
  const { error } = judge(fault, circumstances)
  const finding = judgePing(fault, ping, circumstances)
  if (finding === "lost") {
    const evidence = fault._tag === "HttpError" ? `HTTP ${fault.status}` : "an error"
    const loss = hasSession
      ? terminated(name, "forgotten", `the server has forgotten the session (${evidence}, confirmed by a ping)`)
      : terminated(name, "revision", "the server no longer speaks the revision that was agreed")
    // A tool may fail and take its session down. Only the same error for a ping shows that it was not the tool's.
    return { error: fault._tag === "RpcError" && ping?._tag !== "RpcError" ? error : loss, loss }
  }
  if (finding === "alive" || error._tag !== "RequestError" || fault._tag !== "HttpError") return { error }
  const cause = `the server refused the request (HTTP ${fault.status}), and then did not answer a ping`
  return { error: unavailable(circumstances, "overloaded", cause, { status: fault.status }) }
}
