/** Reads what a host answers about a key. Everything here is pure, and whatever is unclear counts as unknown. */
import { Predicate, Result } from "effect"
import { classify, isReply } from "../../../protocol/messages.ts"
import { UNRUN_STATUS } from "../../../protocol/replay.ts"
import { type Fault, type RequestResult, resultOf } from "../../../transport/internal/channel.ts"
import { isServerFailure } from "../../../transport/internal/faultTraits.ts"

/** Present only if the host has said of this very key that it did not run, and will not. */
export const unrunIn = (
  fault: Fault,
  key: string
): { readonly advertisement: unknown; readonly isFull: boolean } | undefined => {
  if (fault._tag !== "HttpError" || fault.status !== UNRUN_STATUS) return undefined
  const body = Result.getOrUndefined(Result.try((): unknown => JSON.parse(fault.body)))
  if (!Predicate.isObject(body) || body.unrun !== key) return undefined
  return { advertisement: body.advertisement, isFull: body.isFull === true }
}

const UNREADABLE: Fault = { _tag: "Cut", detail: "the answer about its key could not be read" }

/** If a keyed request's fault leaves it open whether it ran: the fault to report, should the host not know either. */
export const doubtAfter = (fault: Fault, key: string): Fault | undefined => {
  if (fault._tag !== "HttpError") return fault._tag === "Cut" || fault._tag === "Malformed" ? fault : undefined
  // A 409 that cannot be read counts as a cut. `judge` would take it for a rejection, as it does other statuses below
  // 500.
  if (fault.status === UNRUN_STATUS) return unrunIn(fault, key) ? undefined : UNREADABLE
  return isServerFailure(fault) ? fault : undefined
}

/** The call's own response, from the result of an ask. */
export const responseIn = (result: unknown): RequestResult | undefined => {
  const message = Predicate.isObject(result) ? classify(result.response) : undefined
  return message && isReply(message) ? resultOf(message) : undefined
}
