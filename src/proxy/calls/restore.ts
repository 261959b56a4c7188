/** What a client asks once and counts on from then on: its subscriptions, and its log level. */
import { Effect, Fiber, Predicate } from "effect"
import type { Attempt, Proceed } from "../../client/internal/call/model.ts"
import { listenerOf } from "../../client/internal/listening/listener.ts"
import type { Reception } from "../../client/internal/listening/reception.ts"
import { Code, type Params } from "../../protocol/messages.ts"
import { RequestError, type SessionError } from "../../transport/Failures.ts"
import type { Fault } from "../../transport/internal/channel.ts"
import { betweenCalls, type Sender } from "./caller.ts"
import type { Link, Member } from "./link.ts"

export const MAX_SUBSCRIPTIONS = 1024
const MAX_URI_LENGTH = 8192
/** The most that a client's `Memory` may hold. All clients share one bound, which a single client must not use up. */
const MAX_MEMORY = 512 * 1024
/** How long a call waits for its session to be restored. The rest is restored meanwhile. */
const RESTORE_WAIT = 5000

type Answer = Effect.Effect<unknown, SessionError>

const refuse = ({ server }: Link, problem: string): Answer =>
  Effect.fail(new RequestError({ reason: "arguments", code: Code.invalidParams, message: `${server}: ${problem}.` }))

const connected = (reception: Reception): Effect.Effect<void> => reception.until(() => reception.state !== "connecting")

/** Makes the session report on the resource. `request` sends `resources/subscribe`, where the server has that. */
const follow = <E>(member: Member, uri: string, request: Effect.Effect<unknown, E>): Effect.Effect<unknown, E> => {
  const { link, uris } = member
  const listener = listenerOf(link.connection)
  const isNew = !uris.has(uri)
  uris.add(uri)
  if (link.passesSubscriptions) return request
  const reception = isNew ? listener.join(uri) : undefined
  if (!link.connection.isModern) return listener.inOrder(request)
  const heard = reception ? connected(reception) : Effect.void
  return Effect.as(
    link.connection.timers.limit(heard, RESTORE_WAIT, () => Effect.void),
    {}
  )
}

const unfollow = ({ link, uris }: Member, uri: string): void => {
  if (uris.delete(uri) && !link.passesSubscriptions) listenerOf(link.connection).leave(uri)
}

export const subscribe = (member: Member, uri: unknown, proceed: Proceed): Answer => {
  const { client, link } = member
  if (!Predicate.isString(uri)) return link.connection.isModern ? refuse(link, "uri must be a string") : proceed()
  const { subscriptions = [] } = client.memory.of(link.server)
  const isNew = !subscriptions.includes(uri)
  const isFull = subscriptions.length >= MAX_SUBSCRIPTIONS || client.memory.size + uri.length > MAX_MEMORY
  if (uri.length > MAX_URI_LENGTH || (isNew && isFull)) {
    return refuse(
      link,
      `a client may have ${MAX_SUBSCRIPTIONS} subscriptions, to URIs of up to ${MAX_URI_LENGTH} characters and ${MAX_MEMORY} in all`
    )
  }
  const remember = (): Effect.Effect<void> =>
    client.memory.updateServer(link.server, ({ subscriptions = [] }) => ({
      subscriptions: [...new Set([...subscriptions, uri])]
    }))
  return follow(member, uri, Effect.suspend(proceed)).pipe(
    Effect.onError(() => Effect.sync(() => isNew && unfollow(member, uri))),
    Effect.tap(remember)
  )
}

export const unsubscribe = (member: Member, uri: unknown, proceed: Proceed): Answer => {
  const { client, link } = member
  const forget = (): Effect.Effect<void> => {
    unfollow(member, uri as string)
    return client.memory.updateServer(link.server, ({ subscriptions = [] }) => ({
      subscriptions: subscriptions.filter((each) => each !== uri)
    }))
  }
  // On a session that others share, the server is told only when the last of them has left.
  return Effect.tap(link.passesSubscriptions ? proceed() : Effect.succeed({}), forget)
}

/** Clients that share a session each want another level, so the server is asked for all, and the proxy sorts them. */
const levelToAsk = ({ connection, owner, logLevel }: Link, wanted: string | undefined): string | undefined => {
  if (wanted === undefined || connection.isModern) return undefined
  const level = owner ? wanted : "debug"
  return level === logLevel ? undefined : level
}

/**
 * Asks of the session what the client had asked of an earlier one, or of another replica. Each thing is asked once: a
 * server that refuses it is still used.
 */
export const restore = (
  member: Member,
  { connection, context }: Attempt,
  { isModern, logLevel }: Sender
): Effect.Effect<void> => {
  const { client, link, uris } = member
  const wait = (fiber: Fiber.Fiber<void>): Effect.Effect<void> =>
    connection.timers.limit(Effect.asVoid(Fiber.await(fiber)), RESTORE_WAIT, () => Effect.void)
  if (member.restoring) return wait(member.restoring)

  const { subscriptions = [] } = client.memory.of(link.server)
  const missing = subscriptions.filter((uri) => !uris.has(uri))
  const level = levelToAsk(link, logLevel)
  // In revision 2026-07-28 a server announces changed lists only to those who have asked.
  const mustListen = client.kind !== "sessionless" && !member.hasJoined
  if (missing.length === 0 && level === undefined && !mustListen) return Effect.void

  const { caller, headers } = context
  // These may outlast the call, and so have a sender of their own.
  const ask = (method: string, params: Params): Effect.Effect<unknown, Fault> =>
    link.callers.during({ client, isModern, logLevel, returnPath: betweenCalls(client) }, () =>
      connection.requestRaw(method, params, { caller, headers })
    )
  const steps = missing.map((uri) => Effect.ignore(follow(member, uri, ask("resources/subscribe", { uri }))))
  if (level !== undefined) {
    link.logLevel = level
    steps.push(Effect.ignore(ask("logging/setLevel", { level })))
  }
  if (mustListen && link.startListening()) steps.push(connected(listenerOf(connection).reception))

  const fiber = connection.fork("restore", Effect.all(steps, { concurrency: 16, discard: true }))
  member.restoring = fiber
  fiber.addObserver(() => {
    member.restoring = undefined
  })
  return wait(fiber)
}
