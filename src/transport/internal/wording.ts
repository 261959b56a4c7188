/** Makes the failures that `judge` chooses. Each message says what happened and what to change, and shows no secret. */
import { Predicate } from "effect"
import { Code, type RpcError } from "../../protocol/messages.ts"
import {
  OutcomeUnknown,
  RequestError,
  type SessionError,
  SessionTerminated,
  Unauthorized,
  Unavailable
} from "../Failures.ts"
import { challenges, readChallenge } from "./challenge.ts"
import type { ChildExit, HttpError } from "./channel.ts"
import { isCertificateCode } from "./faultTraits.ts"
import { excerpt, mask, maskJson } from "./secrets.ts"

/** What is known of the request that met a fault. */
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

export const describeExit = ({ code, signal, stderr }: ChildExit): string => {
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

/** A message without the child's own words, which `describeExit` has put in it. */
export const withoutStderr = (message: string): string => message.replace(/ \(stderr: .*\)/, "")

/** A failure's message without its claim that the call did not run, for a failure that wraps it and cannot claim that. */
export const causeIn = ({ message }: SessionError): string => message.replace(/ The call did not run.*$/, "")

export const terminated = (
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

const TRY_LATER = "The call did not run; try again later"

/** The failure as a log line. It does not say that the call failed, since a repeat may yet succeed. */
export const asOutage = ({ message }: Unavailable): string =>
  `${message.replace(` ${TRY_LATER}.`, "")} It is tried again, with growing pauses, while calls wait for it.`

const adviceOn = (reason: Unavailable["reason"], code: string | undefined): string => {
  if (reason === "spawn") return "Check the command, PATH and cwd. Arguments go in an array of their own"
  if (!isCertificateCode(code)) return TRY_LATER
  return "Its certificate is not trusted: check its name and dates, or add its issuer with NODE_EXTRA_CA_CERTS"
}

export const unavailable = (
  { name }: Circumstances,
  reason: Unavailable["reason"],
  cause: string,
  details?: Partial<Pick<Unavailable, "status" | "retryAfter" | "exit" | "code">>
): Unavailable => {
  const advice = adviceOn(reason, details?.code)
  return new Unavailable({ reason, message: `${name}: ${cause}. ${advice}.`, ...details })
}

/** The request was sent and got no answer. No tool can have run during a handshake, so there it is `Unavailable`. */
export const unanswered = (
  circumstances: Circumstances,
  reason: OutcomeUnknown["reason"],
  cause: string,
  details?: Partial<Pick<OutcomeUnknown, "status" | "exit">>
): OutcomeUnknown | Unavailable => {
  if (circumstances.opening) return unavailable(circumstances, "open", `could not open a session: ${cause}`, details)
  const message = `${circumstances.name}: ${cause}. The call may have run: check before you repeat it, or mark it idempotent.`
  return new OutcomeUnknown({ reason, message, ...details })
}

export const quote = (text: string, { secrets }: Circumstances): string => {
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

export const rejected = (error: RpcError, circumstances: Circumstances, status?: number): RequestError =>
  new RequestError({
    reason: "rpc",
    message: `${circumstances.name}: the server rejected the request with error ${error.code}${quote(error.message, circumstances)}`,
    code: error.code,
    serverMessage: mask(error.message, circumstances.secrets),
    ...(status !== undefined && { status }),
    ...(error.data !== undefined && { data: maskData(error, circumstances) })
  })

export const unauthorized = (
  { status, challenge = "" }: HttpError,
  said: string,
  { name }: Circumstances
): Unauthorized => {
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
