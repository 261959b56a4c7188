/** Serves a catalog from a host, on every way in, with no SDK server. */

import type { JSONRPCRequest } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { NOT_FOUND } from "../backend/answers.ts"
import { errorResponse } from "../backend/messages.ts"
import { answerUnlessRequest } from "../http/modernPost.ts"
import { JSON_TYPE } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { BackendFactory } from "../session/registry.ts"
import type { TurnCaller } from "../turn/caller.ts"
import { type DirectRequest, directBackends } from "../turn/direct.ts"
import { noAnswer } from "../turn/elicitation.ts"
import { nextTurnOf, type PlayTurn, progressOf } from "../turn/play.ts"
import type { Catalog } from "./catalog.ts"
import { answerFrom } from "./methods.ts"
import type { Runner } from "./runner.ts"

/** The same request, as one that starts a turn and resumes none. */
const asFirstRound = (caller: TurnCaller): TurnCaller =>
  caller.era._tag === "Modern" ? { ...caller, era: { ...caller.era, requestState: undefined } } : caller

const runnerOf = ({ isModern, detach }: DirectRequest, playTurn: PlayTurn): Runner => ({
  isModern,
  play: (plan) =>
    detach((caller) =>
      Effect.flatMap(playTurn(plan, caller), (result) => {
        const next = nextTurnOf(result)
        return next ? playTurn(next, asFirstRound(caller)) : Effect.succeed(result)
      })
    ),
  use: (run) =>
    detach((caller) => {
      const { session, authInfo } = caller
      const client = { authInfo, progress: progressOf(() => caller), elicit: () => noAnswer("unsupported") }
      return session.runHandler(
        { isTurn: false, run: (conversation, signal) => run({ ...client, conversation, signal }) },
        caller.signal
      )
    })
})

/** A toolkit's lists never change, and it declares nothing to subscribe to. */
const answerOther = (http: RoundTrip, body: unknown): void => {
  answerUnlessRequest(http, body)
  if (http.isAnswered) return
  const { id, method } = body as JSONRPCRequest
  if (method === "subscriptions/listen") http.reply(404, JSON_TYPE, JSON.stringify(errorResponse(id, NOT_FOUND)))
}

export const toolkitBackends = (catalog: Catalog, playTurn: PlayTurn): BackendFactory => {
  const direct = directBackends({
    ...catalog,
    answer: (request) => answerFrom(catalog, request.message, runnerOf(request, playTurn))
  })
  return {
    legacyHttp: (session) => Effect.sync(() => direct.legacy(session)),
    modernHttp: (session, http, { isWellFormedRequest, body }) =>
      Effect.sync(() => {
        const backend = direct.modern(session)
        if (isWellFormedRequest) return backend
        return { ...backend, precheck: () => Effect.sync(() => answerOther(http, body)) }
      }),
    transport: (session) => Effect.sync(() => direct.either(session))
  }
}
