/** Serves a catalog from a host, on every way in, with no SDK server. */
import { Effect } from "effect"
import { type DirectRequest, directBackends } from "../agent/direct.ts"
import { noAnswer } from "../agent/elicitation.ts"
import { type PlayTurn, progressOf } from "../agent/play.ts"
import type { BackendFactory } from "../session/registry.ts"
import type { Catalog } from "./catalog.ts"
import { answerFrom } from "./methods.ts"
import { answerUnlessRequest } from "./modernPost.ts"
import type { Runner } from "./runner.ts"

const runnerOf = ({ isModern, detach }: DirectRequest, playTurn: PlayTurn): Runner => ({
  isModern,
  play: (plan) => detach((caller) => playTurn(plan, caller)),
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
        return { ...backend, precheck: () => Effect.sync(() => answerUnlessRequest(http, body)) }
      }),
    transport: (session) => Effect.sync(() => direct.either(session))
  }
}
