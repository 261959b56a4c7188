/** Passes a request of revision 2026-07-28 on, to a server of either era. */
import { CLIENT_CAPABILITIES_META_KEY } from "@modelcontextprotocol/server"
import { Effect, Record } from "effect"
import { Recent } from "../../client/internal/recent.ts"
import type { Session } from "../../client/Session.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { withoutMeta } from "../../protocol/modern.ts"
import { discovery } from "../../server/internal/backend/answers.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { ReturnPath } from "../calls/caller.ts"
import { refusalOfQuestion } from "../calls/questions.ts"
import type { Client } from "../clients/client.ts"
import { Memory } from "../clients/memory.ts"
import { offerOf, PROXY_INFO } from "../introductions.ts"
import type { Route } from "../routes.ts"
import type { Upstream } from "../upstream.ts"
import { type CallInRounds, NOT_WAITING, namesWaitingCall, Rounds, TAKES_ROUNDS } from "./rounds.ts"
import { ENVELOPE, introductionOf, toModernResult } from "./translation.ts"

type Outcome = Effect.Effect<Params, SessionError>

/** For how many sets of forwarded headers the last session is remembered, so that its loss can be reported. */
const MAX_CROWDS = 10_000

const NO_ROUNDS: RpcError = { code: Code.methodNotFound, message: "The client cannot be asked during this request" }

/** What the server says goes with the `current` request. Between two rounds there is none, and no way to the client. */
const returnPathOf = (current: () => InboundRequest | undefined, ask: ReturnPath["ask"]): ReturnPath => {
  const notify: ReturnPath["notify"] = ({ method, params }) =>
    void current()?.send({ jsonrpc: "2.0", method, ...(params && { params }) })
  const onProgress = (progress: Params): void => {
    const progressToken = current()?.message.params?._meta?.progressToken
    if (progressToken !== undefined)
      notify({ method: "notifications/progress", params: { ...progress, progressToken } })
  }
  return { notify, onProgress, ask }
}

const inRounds = (call: CallInRounds, capabilities: unknown): ReturnPath =>
  returnPathOf(
    () => call.request,
    (method, params) => {
      const refusal = refusalOfQuestion(method, capabilities)
      return refusal ? Effect.fail(refusal) : call.ask(method, params)
    }
  )

export const makeForward = (
  upstream: Upstream
): ((route: Route, headers: HeaderMap, request: InboundRequest) => Outcome) => {
  const rounds = new Rounds(upstream)
  const crowds = new Recent<Client>(MAX_CROWDS)

  const crowdOf = (route: Route, principal: string): Client => {
    const key = JSON.stringify([principal, route])
    const isMerged = route === undefined
    return (
      crowds.get(key) ?? crowds.set(key, { kind: "crowd", memory: new Memory(), isOwner: false, isMerged, notify() {} })
    )
  }

  const send = (route: Route, headers: HeaderMap, { message, http }: InboundRequest, back: ReturnPath): Outcome => {
    const { method, params } = message
    const principal = upstream.sharedPrincipal(headers)
    const call = upstream.newCall({
      client: crowdOf(route, principal),
      introduction: introductionOf(params),
      back,
      headers,
      paramHeaders: http && Record.filter(http.headers as HeaderMap, (_, name) => name.startsWith("mcp-param-")),
      // A server with sessions would ignore the state, and run the call a second time.
      send: ({ isModern }, proceed) =>
        !isModern && namesWaitingCall(params?.requestState) ? Effect.fail(NOT_WAITING) : proceed()
    })
    const passOn = (session: Session): Outcome => session.request(method, params && withoutMeta(params, ENVELOPE))
    const discover = (session: Session): Outcome =>
      Effect.flatMap(session.info, (info) =>
        call.connection?.isModern ? passOn(session) : Effect.succeed(discovery(offerOf(route, info)))
      )
    return Effect.map(
      upstream.run(route, principal, call, method === "server/discover" ? discover : passOn),
      (result) =>
        toModernResult(method, result, (route !== undefined && call.connection?.handshake.server) || PROXY_INFO)
    )
  }

  return (route, headers, request) => {
    const { method, params } = request.message
    if (!TAKES_ROUNDS.has(method)) {
      return send(
        route,
        headers,
        request,
        returnPathOf(
          () => request,
          () => Effect.fail(NO_ROUNDS)
        )
      )
    }
    // A token may be renewed between two rounds, so the forwarded headers do not count. The state itself is a secret.
    const subject = JSON.stringify([route, method, params?.name, params?.uri])
    const capabilities = params?._meta?.[CLIENT_CAPABILITIES_META_KEY]
    return (
      rounds.resume(subject, request) ??
      rounds.begin(subject, request, (call) => send(route, headers, request, inRounds(call, capabilities)))
    )
  }
}
