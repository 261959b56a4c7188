/** Passes a request of revision 2026-07-28 on, to a server of either era. */
import { CLIENT_CAPABILITIES_META_KEY } from "@modelcontextprotocol/server"
import { Effect, Record } from "effect"
import { Recent } from "../../client/internal/recent.ts"
import type { Session } from "../../client/Session.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import { Code, type RpcError } from "../../protocol/messages.ts"
import { isLaterRound, withoutMeta } from "../../protocol/modern.ts"
import { asMessage } from "../../relay/notifications.ts"
import { aboutBegunCall } from "../../relay/rpcError.ts"
import { discovery } from "../../server/internal/backend/answers.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import { duringRequest, type Forwarded, type ReturnPath } from "../calls/caller.ts"
import { refusalOfQuestion } from "../calls/questions.ts"
import { optionsFor, withoutTask } from "../calls/tasks.ts"
import { type Client, trySend } from "../clients/client.ts"
import { Memory } from "../clients/memory.ts"
import { offerOf, PROXY_INFO } from "../introductions.ts"
import type { Route } from "../routes.ts"
import { sharedPrincipal, type Upstream } from "../upstream.ts"
import { type CallInRounds, NO_WAITING_CALL, namesWaitingCall, TAKES_ROUNDS, type WaitingCalls } from "./rounds.ts"
import { ENVELOPE, introductionOf, toModernResult } from "./translation.ts"

/** For how many sets of forwarded headers the last session is remembered, so that its loss can be reported. */
const MAX_CLIENTS = 10_000

const NO_ROUNDS: RpcError = { code: Code.methodNotFound, message: "The client cannot be asked during this request" }

/** What the server says goes with the `current` request. Between two rounds there is none, and no way to the client. */
const returnPathOf = (current: () => InboundRequest | undefined, ask: ReturnPath["ask"]): ReturnPath => {
  const notify: ReturnPath["notify"] = (notification) => {
    const request = current()
    if (request) trySend(request, asMessage(notification))
  }
  return duringRequest(() => current()?.message.params?._meta?.progressToken, notify, ask)
}

const inRounds = (call: CallInRounds, capabilities: unknown): ReturnPath =>
  returnPathOf(
    () => call.request,
    (method, params) => {
      const refusal = refusalOfQuestion(method, params, capabilities)
      return refusal ? Effect.fail(refusal) : call.ask(method, params)
    }
  )

export interface Forward {
  readonly request: (route: Route, headers: HeaderMap, request: InboundRequest) => Forwarded
  readonly notification: (route: Route, headers: HeaderMap, notification: Session.Notification) => void
}

export const makeForward = (upstream: Upstream, waiting: WaitingCalls): Forward => {
  const clients = new Recent<Client>(MAX_CLIENTS)

  const clientOf = (route: Route, principal: string): Client => {
    const key = JSON.stringify([principal, route])
    const isMerged = route === undefined
    return (
      clients.get(key) ??
      clients.set(key, { kind: "sessionless", memory: new Memory(), isOwner: false, isMerged, notify() {} })
    )
  }

  const send = (
    route: Route,
    headers: HeaderMap,
    { message, http }: InboundRequest,
    returnPath: ReturnPath
  ): Forwarded => {
    const { method, params } = message
    const principal = sharedPrincipal(headers)
    const call = upstream.newCall({
      client: clientOf(route, principal),
      introduction: introductionOf(params),
      returnPath,
      headers,
      paramHeaders: http && Record.filter(http.headers as HeaderMap, (_, name) => name.startsWith("mcp-param-")),
      // A server with sessions would ignore the state, and run the call a second time.
      send: ({ isModern }, proceed) =>
        !isModern && namesWaitingCall(params?.requestState) ? Effect.fail(NO_WAITING_CALL) : proceed()
    })
    const passOn = (session: Session): Forwarded =>
      session.request(method, params && withoutTask(withoutMeta(params, ENVELOPE)), optionsFor(method))
    const discover = (session: Session): Forwarded =>
      Effect.flatMap(session.info, (info) =>
        call.connection?.isModern ? passOn(session) : Effect.succeed(discovery(offerOf(route, info, "modern")))
      )
    const sent = upstream.run(route, principal, call, method === "server/discover" ? discover : passOn)
    return Effect.map(isLaterRound(params) || method.startsWith("tasks/") ? aboutBegunCall(sent) : sent, (result) =>
      toModernResult(method, result, (route !== undefined && call.connection?.handshake.server) || PROXY_INFO)
    )
  }

  const notification: Forward["notification"] = (route, headers, { method, params }) => {
    const principal = sharedPrincipal(headers)
    const call = upstream.newCall({
      client: clientOf(route, principal),
      introduction: introductionOf(params),
      headers,
      // On a session that others share, one client's news would pass for everybody's.
      send: ({ isModern }, proceed) => (isModern ? proceed() : Effect.void)
    })
    upstream.notify(route, principal, call, { method, params: params && withoutMeta(params, ENVELOPE) })
  }

  const request: Forward["request"] = (route, headers, request) => {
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
      waiting.resume(subject, request) ??
      waiting.begin(subject, request, (call) => send(route, headers, request, inRounds(call, capabilities)))
    )
  }

  return { request, notification }
}
