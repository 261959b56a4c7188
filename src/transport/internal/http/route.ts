/** Chooses what carries a request: the endpoint's dispatcher, the one that `fetch` uses, or sockets of our own. */
import { Effect, type Scope } from "effect"
import type { Dispatcher } from "undici"
import { Supervisor } from "../../../core/internal/supervisor.ts"
import type { TransportParts } from "../channel.ts"
import { batched } from "./batching.ts"
import { ForeignDispatch } from "./dispatch.ts"
import { globalDispatcher, isGlobalDispatcherChosen } from "./globalDispatcher.ts"
import { overSockets } from "./sockets.ts"
import type { Wire } from "./wire.ts"

/** As `fetch` does, this stops a global dispatcher from following redirects, with our credentials, by its own rules. */
const withoutRedirects: Pick<Dispatcher, "dispatch"> = {
  dispatch: (options, handler) => globalDispatcher().dispatch(Object.assign(options, { maxRedirections: 0 }), handler)
}

/** The dispatcher stays its owner's to close. */
const overDispatcher =
  (dispatcher: Pick<Dispatcher, "dispatch">, origin: string): Wire =>
  (request, sink) =>
    new ForeignDispatch(sink, () => {}).start(dispatcher, request.origin ?? origin, request)

/**
 * In place of the default dispatcher, requests use our own sockets: the same route, at less cost. Each request asks
 * anew, since a program may set a dispatcher at any time.
 */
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
  return (request, sink) => (request.origin || isGlobalDispatcherChosen() ? global : own)(request, sink)
})
