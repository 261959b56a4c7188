import { Effect } from "effect"
import type { Fault } from "../channel.ts"
import { Exchange, type HttpTarget, type Jar } from "./exchange.ts"
import type { ResponseHeaders, WireRequest } from "./wire.ts"

/** An exchange whose body does not matter: a 2xx head is its success. */
export const deliver = (
  target: HttpTarget,
  jar: Jar,
  request: WireRequest,
  onAccepted?: (headers: ResponseHeaders) => void
): Effect.Effect<void, Fault> =>
  Effect.callback((resume) => {
    let isAccepted = false
    const running: Exchange = new Exchange(target, jar, request, {
      onHead: (headers, isStream) => {
        isAccepted = true
        onAccepted?.(headers)
        // The end of a plain body is awaited, so that the next request can have its socket.
        if (!isStream) return running.concludeSoon()
        running.linger()
        resume(Effect.void)
      },
      onDone: (fault) => resume(fault && !isAccepted ? Effect.fail(fault) : Effect.void)
    })
    running.start()
    return Effect.sync(() => running.abandon())
  })
