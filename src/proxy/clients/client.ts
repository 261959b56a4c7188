import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import { type Effect, Result } from "effect"
import type { Session } from "../../client/Session.ts"
import type { Params, RpcError } from "../../protocol/messages.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import type { Memory } from "./memory.ts"

/**
 * Who a proxy passes a server's messages to, between calls.
 *
 * - `session`: a client that has shaken hands.
 * - `listener`: one `subscriptions/listen` stream of revision 2026-07-28.
 * - `sessionless`: all the clients of that revision that forward the same headers. Nothing can be sent to it.
 */
export interface Client {
  readonly kind: "session" | "listener" | "sessionless"
  readonly memory: Memory
  /** Whether its sessions with the servers are its alone. */
  readonly isOwner: boolean
  /** Whether it sees the servers merged. */
  readonly isMerged: boolean
  /** Its session has ended, or has been unloaded from this process. */
  readonly hasLeft?: boolean
  notify(notification: Session.Notification): void
  ask?(method: string, params: Params | undefined): Effect.Effect<Params, RpcError>
  /** The last of its sessions with the servers has closed. */
  onDetached?(): void
}

/** Gives false if it cannot be sent, as when it is nested too deeply to be written, or its client accepts no stream. */
export const trySend = (way: Pick<InboundRequest, "send">, message: JSONRPCMessage): boolean =>
  Result.isSuccess(Result.try(() => way.send(message)))
