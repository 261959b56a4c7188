/** What a session needs in order to stand for a proxy's client, and not for the pool's own program. */
import type { Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Params, RpcError } from "../../../protocol/messages.ts"
import type { Session } from "../../Session.ts"

/** One request of a proxy's client. The pool adds nothing to it but ids, and gives its result as it came. */
export interface Peer {
  /** The parameters of `initialize`, for a session that this request opens. */
  readonly initialize: Params
  /** Whether they are the client's own, so that a refusal is the client's to deal with. */
  readonly isOwnHandshake: boolean
  /** The client speaks revision 2026-07-28: the server is asked for that first, and `input_required` is a result. */
  readonly isModern: boolean
  /** The members of `_meta` that describe the client in that revision. */
  readonly envelope: Params
  /** The client's own `Mcp-Param-*` headers. Without them, the pool derives them from the tool's listing. */
  readonly paramHeaders: HeaderMap | undefined
  /** The parameters with which the client has cancelled the request, if it has. */
  readonly cancellation: Params | undefined
  /** Takes the parameters of a progress notification, without their token. */
  onProgress(params: Params): void
}

/** Whether the pool is to follow a task that this client has not asked for, and could not know that it must. */
export const followsTasksFor = (peer: Peer | undefined, server: { readonly isModern: boolean }): boolean =>
  peer !== undefined && !(server.isModern ? peer.isModern : peer.isOwnHandshake)

/** Takes all that a server says unasked on one session. `about` is given where the transport tells whose it is. */
export interface PeerReceiver {
  onNotification(notification: Session.Notification, about: Peer | undefined): void
  /** Progress for a request that has been answered, with its token. */
  onLateProgress(params: Params): void
  answer(method: string, params: Params | undefined, about: Peer | undefined): Effect.Effect<Params, RpcError>
}
