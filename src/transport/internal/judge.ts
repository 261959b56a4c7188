/** The one place that says what a fault means. Pure, so a table tests it. */
import { Predicate } from "effect"
import { PoolClosed } from "../../core/Errors.ts"
import { Code, parseMessages, type RpcError } from "../../protocol/messages.ts"
import {
  InvalidResult,
  OutcomeUnknown,
  RequestError,
  type SessionError,
  SessionTerminated,
  Unauthorized,
  Unavailable
} from "../Failures.ts"
import { readChallenge } from "./challenge.ts"
import type { ChildExit, Fault, HttpError } from "./channel.ts"
import { excerpt, mask, maskJson } from "./secrets.ts"

export interface Circumstances {
  /** The pool's name. */
  readonly name: string
  /** The request was part of the handshake, so no tool can have run. */
  readonly opening: boolean
  /** The request carried a session id. */
  readonly hasSession: boolean
  /** The server has reported progress on the request or asked a question about it, so it has begun to run. */
  readonly hasBegun?: boolean
  readonly secrets: ReadonlyArray<string | undefined>
  /** `secrets` without the session id, which a link for the user may need. Default: `secrets`. */
  readonly credentials?: ReadonlyArray<string | undefined>
  /** Epoch milliseconds. */
  readonly now: number
}

export interface Verdict {
  readonly error: SessionError
  /**
   * What the fault says of the session. `unclear`: it may be lost, and then this call did not run, so ping and ask
   * `judgeWithPing`. `suspect`: it may be lost, but that changes nothing for this call.
   */
  readonly session: "kept" | "lost" | "unclear" | "suspect"
}

const MAX_RETRY_AFTER = 24 * 60 * 60_000

/** `Retry-After` in milliseconds, from seconds or an HTTP date. */
export const parseRetryAfter = (header: string | undefined, now: number): number | undefined => {
  const text = header?.trim() ?? ""
  const date = /^[A-Z][a-z]{2}.*\d\d:\d\d:\d\d/.test(text) ? Date.parse(`${text.replace(/ GMT$/, "")} GMT`) : Number.NaN
  const millis = /^\d+(\.\d+)?$/.test(text) ? Number(text) * 1000 : date - now
  return Number.isNaN(millis) ? undefined : Math.min(Math.max(millis, 0), MAX_RETRY_AFTER)
}

export const rpcErrorOf = (fault: Fault): RpcError | undefined => {
  if (fault._tag === "RpcError") return fault.error
  const [message] = fault._tag === "HttpError" ? parseMessages(fault.body) : []
  return message?.kind === "error" ? message.error : undefined
}

export const refusesCredentials = (fault: Fault): fault is HttpError =>
  fault._tag === "HttpError" && (fault.status === 401 || fault.status === 403)

const PASSING_STATUSES: ReadonlySet<number> = new Set([401, 403, 408, 409, 423, 425, 429])

/** Whether the same request may well succeed later, perhaps with new credentials. */
export const mayPass = (fault: Fault): boolean =>
  fault._tag === "HttpError"
    ? PASSING_STATUSES.has(fault.status) || (fault.status >= 500 && fault.status !== 501)
    : fault._tag === "Unsent" || fault._tag === "Cut"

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

const describeExit = ({ code, signal, stderr }: ChildExit): string => {
  const how = signal ? `was killed by ${signal}` : code === null ? "stopped answering" : `exited with code ${code}`
  // A stack trace would push out the line that says what went wrong.
  const said = excerpt(
    stderr
      .replace(/^[ \t]+at .*$/gm, "")
      .replace(/\s+/g, " ")
      .slice(-300)
  )
  return `the server process ${how}${said && ` (stderr: ${said})`}`
}

const terminated = (
  name: string,
  reason: SessionTerminated["reason"],
  cause: string,
  exit?: ChildExit
): SessionTerminated => {
  const message = `${name}: ${cause}. The call did not run, and can be sent on a fresh session.`
  return new SessionTerminated({ reason, message, completedCalls: 0, ...(exit && { exit }) })
}

/** The loss of a session that the server still knows. */
export const brokenSession = (name: string): SessionTerminated =>
  terminated(name, "disconnected", "the server cuts every reply on the session, a ping's too")

/** Whether a connection failed for the server's certificate, which no retry changes. */
export const isCertificateCode = (code: string | undefined): boolean =>
  /CERT|^UNABLE_TO_(GET_ISSUER|VERIFY_LEAF)|^HOSTNAME_MISMATCH$|^INVALID_(CA|PURPOSE)$/.test(code ?? "")

const TRY_LATER = "The call did not run; try again later"

/** For the log, where the call that has met the failure may yet succeed. */
export const asOutage = ({ message }: Unavailable): string =>
  `${message.replace(` ${TRY_LATER}.`, "")} It is tried again, with growing pauses, while calls wait for it.`

const adviceOn = (reason: Unavailable["reason"], code: string | undefined): string => {
  if (reason === "spawn") return "Check the command, PATH and cwd. Arguments go in an array of their own"
  if (!isCertificateCode(code)) return TRY_LATER
  return "Its certificate is not trusted: check its name and dates, or add its issuer with NODE_EXTRA_CA_CERTS"
}

const unavailable = (
  { name }: Circumstances,
  reason: Unavailable["reason"],
  cause: string,
  details?: Partial<Pick<Unavailable, "status" | "retryAfter" | "exit" | "code">>
): Verdict => {
  const advice = adviceOn(reason, details?.code)
  return kept(new Unavailable({ reason, message: `${name}: ${cause}. ${advice}.`, ...details }))
}

/** No answer after sending. During the handshake that only means that the server is unavailable. */
const unanswered = (
  circumstances: Circumstances,
  reason: OutcomeUnknown["reason"],
  cause: string,
  details?: Partial<Pick<OutcomeUnknown, "status" | "exit">>
): Verdict => {
  if (circumstances.opening) return unavailable(circumstances, "open", `could not open a session: ${cause}`, details)
  const message = `${circumstances.name}: ${cause}. The call may have run: check before you repeat it, or mark it idempotent.`
  return kept(new OutcomeUnknown({ reason, message, ...details }))
}

const quote = (text: string, { secrets }: Circumstances): string => {
  const line = excerpt(mask(text, secrets))
  return line ? `: ${line}` : ""
}

/** The links of error -32042 and their ids keep the session id, or the person could not use them. */
const maskData = ({ code, data }: RpcError, { secrets, credentials = secrets }: Circumstances): unknown => {
  const masked = maskJson(data, secrets)
  const given = code === Code.urlElicitationRequired && Predicate.isObject(data) ? data.elicitations : undefined
  if (!Array.isArray(given) || !Predicate.isObject(masked) || !Array.isArray(masked.elicitations)) return masked
  const elicitations = masked.elicitations.map((each: unknown, at) => {
    if (!Predicate.isObject(each)) return each
    const { url, elicitationId } = given[at]
    return Object.assign(each, maskJson({ url, elicitationId }, credentials))
  })
  return { ...masked, elicitations }
}

const rejected = (error: RpcError, circumstances: Circumstances, status?: number): RequestError =>
  new RequestError({
    reason: "rpc",
    message: `${circumstances.name}: the server rejected the request with error ${error.code}${quote(error.message, circumstances)}`,
    code: error.code,
    serverMessage: mask(error.message, circumstances.secrets),
    ...(status !== undefined && { status }),
    ...(error.data !== undefined && { data: maskData(error, circumstances) })
  })

/** The `WWW-Authenticate` header behind each refusal, for a proxy to pass on. */
export const challenges = new WeakMap<Unauthorized, string>()

const unauthorized = ({ status, challenge = "" }: HttpError, said: string, { name }: Circumstances): Unauthorized => {
  const { error, scope, resourceMetadataUrl } = readChallenge(challenge)
  const advice =
    status === 401 ? "Send valid credentials, or refresh them in onUnauthorized" : "Check what this caller may do"
  const refusal = new Unauthorized({
    reason: status === 401 ? "unauthenticated" : error === "insufficient_scope" ? "insufficient-scope" : "forbidden",
    message: `${name}: the server refused access (${said}). ${advice}.`,
    status,
    ...(scope !== undefined && { scope }),
    ...(resourceMetadataUrl && { resourceMetadataUrl })
  })
  challenges.set(refusal, challenge)
  return refusal
}

const WRONG_ADDRESS_ADVICE =
  'Check the URL and its transport: Endpoint.http speaks Streamable HTTP, and Endpoint.sse (or fallback: "sse") HTTP+SSE'

const judgeStatus = (fault: HttpError, circumstances: Circumstances): Verdict => {
  const { name, hasSession, opening, hasBegun } = circumstances
  const { status } = fault
  const rpc = rpcErrorOf(fault)
  const said = `HTTP ${status}${quote(rpc?.message ?? fault.body, circumstances)}`
  const retryAfter = parseRetryAfter(fault.retryAfter, circumstances.now)
  const named = hasSession && namesSession(fault)

  const isBusy = status === 429 || (status === 503 && retryAfter !== undefined)
  // Timeout middleware, tower-http's for one, answers 408 while the handler is running.
  if (hasBegun || (!isBusy && (status >= 500 || status === 408))) {
    const { error } = unanswered(circumstances, "server-error", `the server failed (${said})`, { status })
    return { error, session: named || status === 404 ? "suspect" : "kept" }
  }
  if (isBusy) {
    const reason = status === 429 ? "rate-limited" : "overloaded"
    return unavailable(circumstances, reason, `the server is busy (${said})`, { status, retryAfter })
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
      // How a `SessionHost` answers a call that it had to stop. That is no rejection.
      if (Predicate.isTagged(fault.error.data, "OutcomeUnknown")) {
        return unanswered(circumstances, "server-error", "the server stopped the call before it had finished")
      }
      const named = hasSession && /session/i.test(fault.error.message) && !ABOUT_THE_REQUEST.has(fault.error.code)
      const doubt = circumstances.hasBegun ? "suspect" : "unclear"
      return { error: rejected(fault.error, circumstances), session: named ? doubt : "kept" }
    }
    case "Unsent": {
      const code = /^[A-Z][A-Z\d_]+$/.test(fault.detail) ? { code: fault.detail } : undefined
      return unavailable(
        circumstances,
        "connect",
        `could not reach the server${quote(fault.detail, circumstances)}`,
        code
      )
    }
    case "Unspawned":
      return unavailable(circumstances, "spawn", `could not start ${fault.detail}`)
    case "Redirected": {
      const message = `${name}: the server answered with a redirect (HTTP ${fault.status}). Only 307 and 308 within the origin are followed, at most 5 times; use the final URL.`
      return kept(new RequestError({ reason: "redirect", message, status: fault.status }))
    }
    case "Misdirected": {
      const { detail, status } = fault
      return kept(new RequestError({ reason: "protocol", message: `${name}: ${detail}.`, ...(status && { status }) }))
    }
    case "Cut":
      return unanswered(circumstances, "cut", `the reply was cut${quote(fault.detail, circumstances)}`)
    case "Silent": {
      const limit = `${fault.millis} ms (${opening ? "openTimeout" : "requestTimeout"})`
      return fault.sent
        ? unanswered(circumstances, "timeout", `the server was silent for ${limit}`)
        : unavailable(circumstances, "timeout", `no connection within ${limit}`)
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
          ? unanswered(circumstances, exit ? "exit" : "cut", cause, exit && { exit }).error
          : terminated(name, exit ? "exit" : "disconnected", cause, exit)
      return { error, session: "lost" }
    }
    case "Closed": {
      const cause = fault.shutdown ? "the pool has shut down" : "the session was closed"
      if (fault.sent && !opening) return unanswered(circumstances, "closed", `${cause} during the call (drainTimeout)`)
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
  return unavailable(circumstances, "overloaded", cause, { status: fault.status })
}
