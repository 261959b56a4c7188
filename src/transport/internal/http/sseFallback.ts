import { Effect, Exit, Scope } from "effect"
import type { Channel, ChannelInput } from "../channel.ts"
import type { HttpTarget } from "./exchange.ts"
import { openHttpSse } from "./httpSse.ts"
import { StreamableHttp } from "./streamableHttp.ts"

/** A Streamable HTTP channel whose handshake may turn to HTTP+SSE at the same URL. */
export const openWithSseFallback = Effect.fnUntraced(function* (
  target: HttpTarget,
  input: ChannelInput
): Effect.fn.Return<Channel, never, Scope.Scope> {
  const channel: Channel = new StreamableHttp(target, input)
  if (input.resume) return channel
  // Forked now, so that the event stream closes after whatever the session adds to its scope.
  const scope = yield* Scope.fork(yield* Effect.scope)
  channel.openFallback = Effect.onError(Scope.provide(openHttpSse(target, input), scope), () =>
    Scope.close(scope, Exit.void)
  )
  return channel
})
