/** `subscriptions/listen`, whatever the servers speak. The stream holds its sessions, and outlives their loss. */
import { SUBSCRIPTION_ID_META_KEY } from "@modelcontextprotocol/server"
import { Effect, Predicate, Schedule, type Scope, Stream } from "effect"
import type { Session } from "../../client/Session.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import { CHANGING_LISTS, listChanged } from "../../protocol/listChanges.ts"
import type { Params } from "../../protocol/messages.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { leaveAll } from "../calls/link.ts"
import { MAX_SUBSCRIPTIONS } from "../calls/restore.ts"
import { type Client, trySend } from "../clients/client.ts"
import { Memory } from "../clients/memory.ts"
import type { Route } from "../routes.ts"
import { sharedPrincipal, type Upstream } from "../upstream.ts"
import { introductionOf } from "./translation.ts"

/** The pause after the pool has given up on a server that is down. */
const RETRY_PAUSE = 2000

export type ListenRequest = Pick<InboundRequest, "message" | "send">

/** Never ends, unless its server cannot be reached at the start. Its client is among `listeners` while it runs. */
export const listen = Effect.fnUntraced(function* (
  upstream: Upstream,
  listeners: Set<Client>,
  route: Route,
  headers: HeaderMap,
  { message: { id, params }, send }: ListenRequest
): Effect.fn.Return<never, SessionError, Scope.Scope> {
  const filter = Predicate.isObject(params?.notifications) ? params.notifications : {}
  const emit = (method: string, given: Params | undefined): void => {
    const _meta = { ...(given?._meta as Params), [SUBSCRIPTION_ID_META_KEY]: id }
    trySend({ send }, { jsonrpc: "2.0", method, params: { ...given, _meta } })
  }
  /** The methods that have been acknowledged. Nothing may come before that. */
  const agreed = new Set<string>()
  const client: Client = {
    kind: "listener",
    memory: new Memory(),
    isOwner: false,
    isMerged: route === undefined,
    notify: ({ method, params }) => void (agreed.has(method) && emit(method, params))
  }
  yield* Effect.acquireRelease(
    Effect.sync(() => listeners.add(client)),
    () => Effect.sync(() => listeners.delete(client) && leaveAll(client))
  )
  const run = <A>(use: (session: Session) => Effect.Effect<A, SessionError>): Effect.Effect<A, SessionError> => {
    const call = upstream.newCall({ client, introduction: introductionOf(params), headers })
    return upstream.run(route, sharedPrincipal(headers), call, use)
  }

  const { capabilities = {} } = yield* run((session) => session.info)
  const lists = CHANGING_LISTS.filter(
    (list) => filter[`${list}ListChanged`] === true && capabilities[list]?.listChanged
  )
  const { resourceSubscriptions: asked } = filter
  const wanted = capabilities.resources?.subscribe && Array.isArray(asked) ? asked.slice(0, MAX_SUBSCRIPTIONS) : []
  const subscribe = (uri: unknown): Effect.Effect<boolean> =>
    Effect.isSuccess(run((session) => session.request("resources/subscribe", { uri })))
  const uris = yield* Effect.filter(wanted, subscribe, { concurrency: 16 })

  const honoured = Object.fromEntries(lists.map((list) => [`${list}ListChanged`, true]))
  const notifications = { ...honoured, ...(uris.length > 0 && { resourceSubscriptions: uris }) }
  emit("notifications/subscriptions/acknowledged", { notifications })
  for (const list of lists) agreed.add(listChanged(list).method)
  if (uris.length > 0) agreed.add("notifications/resources/updated")

  // Each fresh session that this opens is restored like that of a call, and its messages arrive through `client`.
  const held = Effect.ignore(run((session) => Stream.runDrain(session.notifications)))
  return yield* Effect.andThen(Effect.repeat(held, Schedule.spaced(RETRY_PAUSE)), Effect.never)
}, Effect.scoped)
