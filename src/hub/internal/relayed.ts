import { Context, Effect } from "effect"
import { Interceptor } from "../../client/internal/call/model.ts"
import { Translation } from "../../client/internal/call/relaying.ts"
import type { Names } from "./names.ts"
import { renameNotification } from "./renaming.ts"

/** A relay or a proxy listens to the sessions that a call uses. This makes it hear merged URIs and task ids. */
export const translating = <A, E>(server: Names, call: Effect.Effect<A, E>): Effect.Effect<A, E> =>
  Effect.withFiber(({ context }) =>
    Context.get(context, Interceptor)
      ? Effect.provideService(call, Translation, (notification) => renameNotification(server, notification))
      : call
  )
