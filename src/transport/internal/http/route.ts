/** Chooses what carries a request: the endpoint's dispatcher, the one that `fetch` uses, or sockets of our own. */
import { Effect, Predicate, type Scope } from "effect"
import type { Dispatcher } from "undici"
import { Supervisor } from "../../../core/internal/supervisor.ts"
import type { TransportParts } from "../channel.ts"
import { batched } from "./batching.ts"
import { ForeignDispatch } from "./dispatch.ts"
import { overSockets } from "./sockets.ts"
import { getGlobalDispatcher } from "./undici.ts"
import type { Wire } from "./wire.ts"

/** undici keeps an agent's settings under symbols of its own, which differ from one copy of it to the next. */
const hidden = (agent: object, name: string): unknown => {
  const key = Object.getOwnPropertySymbols(agent).find(({ description }) => description === name)
  return key && Reflect.get(agent, key)
}

/**
 * Whether this is undici's default `Agent`. In any doubt it gives false, so that a user's settings are never bypassed.
 */
const isUnconfigured = (agent: Dispatcher): boolean => {
  const [options, factory] = [hidden(agent, "options"), hidden(agent, "factory")]
  return (
    agent.constructor.name === "Agent" &&
    Predicate.isFunction(factory) &&
    factory.name === "defaultFactory" &&
    Predicate.isObject(options) &&
    Object.values(options).every((value) => value === undefined || value === Infinity)
  )
}

const atImport = getGlobalDispatcher()
/** The global dispatcher, if it is undici's default. Requests then use our own sockets: the same route, at less cost. */
const unchosen = isUnconfigured(atImport) ? atImport : undefined

/** Interceptors and tracing tools replace `dispatch`. */
const isChosen = (dispatcher: Dispatcher): boolean =>
  dispatcher !== unchosen || dispatcher.dispatch !== Object.getPrototypeOf(dispatcher).dispatch

/** As `fetch` does, this stops a global dispatcher from following redirects, with our credentials, by its own rules. */
const withoutRedirects: Pick<Dispatcher, "dispatch"> = {
  dispatch: (options, handler) =>
    getGlobalDispatcher().dispatch(Object.assign(options, { maxRedirections: 0 }), handler)
}

/** The dispatcher stays its owner's to close. */
const overDispatcher =
  (dispatcher: Pick<Dispatcher, "dispatch">, origin: string): Wire =>
  (request, sink) =>
    new ForeignDispatch(sink, () => {}).start(dispatcher, request.origin ?? origin, request)

/** The global dispatcher is looked up for each request, since a program may set it at any time. */
export const openWire = Effect.fnUntraced(function* (
  origin: string,
  dispatcher: Dispatcher | undefined,
  { name, clock }: TransportParts
): Effect.fn.Return<Wire, never, Scope.Scope> {
  // This opens no socket yet, but starts the watch on descriptors, which a dispatcher's streams need too.
  const sockets = yield* overSockets(origin, clock)
  if (dispatcher) return overDispatcher(dispatcher, origin)
  const supervisor = yield* Supervisor.make(name)
  const own = batched(sockets, (defect) => supervisor.fork("reply", Effect.die(defect)))
  const global = overDispatcher(withoutRedirects, origin)
  return (request, sink) => (request.origin || isChosen(getGlobalDispatcher()) ? global : own)(request, sink)
})
