import { Context, type Effect, Layer } from "effect"
import type { InvalidConfig } from "./Errors.ts"
import type * as Contract from "./internal/store/contract.ts"
import * as MemoryStore from "./internal/store/memoryStore.ts"

/**
 * Small versioned records with a deadline. A pool or host uses the store that its layer is given, and otherwise one
 * of its own in memory. Every operation is atomic, and deadlines are judged by the store's clock.
 *
 * A record never vanishes by itself: past its deadline it is `expired`, and stays until someone claims and removes it.
 *
 * ```ts
 * import { Layer } from "effect"
 * import { Endpoint, SessionPool, SessionStore } from "mcp-sessions"
 *
 * const Pool = SessionPool.layer({ endpoint: Endpoint.http("http://localhost:3001/mcp"), retain: "1 hour" })
 * export const PoolWithStore = Layer.provide(Pool, SessionStore.layerMemory())
 * ```
 */
export class SessionStore extends Context.Service<SessionStore, SessionStore.Service>()("mcp-sessions/SessionStore") {
  /** A store in this process's memory. It refuses new records beyond `capacity`. Default: 1,000,000. */
  static readonly makeMemory = (options?: {
    readonly capacity?: number | undefined
  }): Effect.Effect<SessionStore.Service, InvalidConfig> => MemoryStore.make(options)

  /** `makeMemory`, as a layer. */
  static readonly layerMemory = (options?: {
    readonly capacity?: number | undefined
  }): Layer.Layer<SessionStore, InvalidConfig> => Layer.effect(SessionStore, MemoryStore.make(options))
}

export declare namespace SessionStore {
  interface Key extends Contract.Key {}
  interface Record extends Contract.Record {}
  interface Service extends Contract.Service {}
}
