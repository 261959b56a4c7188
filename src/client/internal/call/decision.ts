/** May the call have run, and what follows from that? Everything here is pure. */
import { Cause, Exit } from "effect"
import { Code } from "../../../protocol/messages.ts"
import { OutcomeUnknown, type SessionError, SessionTerminated, Unavailable } from "../../../transport/Failures.ts"
import { judge } from "../../../transport/internal/judge.ts"
import { causeIn } from "../../../transport/internal/wording.ts"
import { NO_AFFINITY_ADVICE } from "../lifecycle/pacing.ts"

/**
 * Whether a call may have run. It only moves down this list, and only `no` means that it did not.
 *
 * - `no`: nothing was sent, or the server refused each request before it ran.
 * - `answered`: the server gave a result, a round of questions or a JSON-RPC error. A tool may have run before the error.
 * - `unknown`: a request was sent, and got no answer.
 * - `abandoned`: the call was stopped while the server was working on it.
 */
export type Ran = (typeof ORDER)[number]

const ORDER = ["no", "answered", "unknown", "abandoned"] as const

export const later = (a: Ran, b: Ran): Ran => (ORDER.indexOf(a) < ORDER.indexOf(b) ? b : a)

/** A rejection that a server may also give after the tool has run: a JSON-RPC error, or a redirect to a POST's result. */
const mayFollowRun = (error: SessionError): boolean =>
  error._tag === "RequestError" && (error.reason === "rpc" || error.status === 302 || error.status === 303)

/** The refusal of a request whose mirrored headers are wrong. With another status, the code is a server's own. */
export const isHeaderMismatch = (error: SessionError): boolean =>
  error._tag === "RequestError" && error.code === Code.headerMismatch && error.status === 400

export const isUnknownMethod = (error: SessionError): boolean =>
  error._tag === "RequestError" && error.code === Code.methodNotFound

/** What the end of one request shows. `wasTaken`: it was written, and no HTTP status refused it. */
export const ranAfter = (exit: Exit.Exit<unknown, SessionError>, wasTaken: boolean): Ran => {
  if (Exit.isSuccess(exit)) return "answered"
  const error = exit.cause.reasons.find(Cause.isFailReason)?.error
  if (!error) return wasTaken ? "abandoned" : "no"
  if (error._tag === "OutcomeUnknown") return "unknown"
  return error._tag === "InvalidResult" || (mayFollowRun(error) && !isHeaderMismatch(error)) ? "answered" : "no"
}

/** The call's `timeout` has passed, or the pool has shut down. */
export interface OutOfTime {
  readonly _tag: "OutOfTime"
  readonly timeout: number
  readonly isShutdown: boolean
  readonly lastFailure: SessionError | undefined
}

export interface Facts {
  /** The pool's name. */
  readonly name: string
  readonly isReadOnly: boolean
  readonly isRepeatable: boolean
  /** The session of the attempt that failed. `none`: it had borrowed none yet. */
  readonly session: "none" | "kept" | "lost"
  readonly isAttached: boolean
  /** The call is a handle's, and `onLost` is `"replace"`. */
  readonly mayReplace: boolean
  /** Fresh sessions for this identity keep being lost before their first result. */
  readonly keepsDying: boolean
  /** The failure is a refusal that new credentials may cure, and the call has not tried that yet. */
  readonly canRefresh: boolean
}

export interface Decision {
  /** `repeat` is subject to the `retry` policy. */
  readonly next: "refresh" | "repeat" | "fail"
  /** What the caller gets if the call ends here. It says that the call did not run only if that is certain. */
  readonly error: SessionError
}

export const decide = (failure: SessionError | OutOfTime, ran: Ran, facts: Facts): Decision =>
  failure._tag === "OutOfTime"
    ? { next: "fail", error: withEarlierAttempts(timedOut(failure, ran, facts.name), ran, facts) }
    : { next: nextStep(failure, facts), error: withEarlierAttempts(diagnosed(failure, facts), ran, facts) }

const nextStep = (error: SessionError, facts: Facts): Decision["next"] => {
  const canReplace = facts.mayReplace && !facts.isAttached
  switch (error._tag) {
    case "Unauthorized":
      return facts.canRefresh ? "refresh" : "fail"
    case "Unavailable":
      return "repeat"
    case "SessionTerminated":
      // If children keep exiting right after their handshake, another one would too.
      if (error.reason === "exit" && facts.keepsDying) return "fail"
      // A session that was lost while it opened had no state to lose.
      return canReplace || facts.session === "none" ? "repeat" : "fail"
    case "OutcomeUnknown": {
      const isOver = error.reason === "closed" || error.reason === "unfinished"
      const hasSession = facts.session !== "lost" || canReplace
      return facts.isRepeatable && hasSession && !isOver ? "repeat" : "fail"
    }
    default:
      return "fail"
  }
}

const timedOut = ({ timeout, isShutdown, lastFailure }: OutOfTime, ran: Ran, name: string): SessionError => {
  const sent = ran === "abandoned" || (ran === "answered" && !lastFailure)
  if (isShutdown) {
    const circumstances = { name, opening: false, hasSession: false, secrets: [], now: 0 }
    return judge({ _tag: "Closed", sent, shutdown: true }, circumstances).error
  }
  const cause = `${name}: the call ran out of time after ${timeout} ms.`
  if (sent)
    return new OutcomeUnknown({ reason: "timeout", message: `${cause} It may have run: check before you repeat it.` })
  const exit = lastFailure && "exit" in lastFailure ? lastFailure.exit : undefined
  const detail = lastFailure ? `The last failure was: ${lastFailure.message}` : "It was not sent; raise its timeout."
  return new Unavailable({ reason: "timeout", message: `${cause} ${detail}`, ...(exit && { exit }) })
}

/** Names the two kinds of loss that a fresh session does not cure. */
const diagnosed = (error: SessionError, { name, isAttached, keepsDying }: Facts): SessionError => {
  if (error._tag !== "SessionTerminated") return error
  const loss = (reason: SessionTerminated["reason"], text: string): SessionError =>
    new SessionTerminated({ reason, message: `${name}: ${text}.`, completedCalls: 0 })
  if (isAttached)
    return loss("attached", "the attached session is gone. The call did not run; open a session of your own")
  if (keepsDying && error.reason === "forgotten")
    return loss("no-affinity", `${NO_AFFINITY_ADVICE}. The call did not run`)
  return error
}

/**
 * A failure describes only its own attempt. If that did not run but an earlier attempt or round may have, the call is
 * `unfinished`.
 */
const withEarlierAttempts = (error: SessionError, ran: Ran, { name, isReadOnly }: Facts): SessionError => {
  const admitsRunning = error._tag === "OutcomeUnknown" || error._tag === "ToolError" || error._tag === "InvalidResult"
  const isServersAnswer = ran === "answered" && mayFollowRun(error)
  if (ran === "no" || isReadOnly || admitsRunning || isServersAnswer) return error
  const message = `${name}: the call may have run in part or in full, and could not be finished. ${causeIn(error)}`
  return new OutcomeUnknown({ reason: "unfinished", message, cause: error })
}
