import { Effect } from "effect"
import type { Peer } from "../../client/internal/connection/peer.ts"
import type { Session } from "../../client/Session.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { Client } from "../clients/client.ts"

/** A client's request on its way to a server. */
export type Forwarded = Effect.Effect<Params, SessionError>

/** The way back to a client, for what a server says about one of its requests. */
export interface ReturnPath {
  readonly onProgress: (params: Params) => void
  readonly notify: (notification: Session.Notification) => void
  readonly ask: (method: string, params: Params | undefined) => Effect.Effect<Params, RpcError>
}

/** Whom a request to a server is for, and the way back to them. */
export interface Sender extends Pick<Peer, "isModern"> {
  readonly client: Client
  readonly returnPath: ReturnPath
  /** The least severe log messages that its client has asked for. */
  readonly logLevel: string | undefined
}

/** A client's request, as a session with a server sees it. */
export interface Caller extends Peer, Sender {}

const NO_ANSWER: RpcError = { code: Code.methodNotFound, message: "The client cannot be asked" }

/** The server reports progress under a token of the pool's. `progressToken` gives the client's, if it has asked for any. */
export const duringRequest = (
  progressToken: () => unknown,
  notify: ReturnPath["notify"],
  ask: ReturnPath["ask"]
): ReturnPath => ({
  onProgress: (progress) => {
    const token = progressToken()
    if (token !== undefined) notify({ method: "notifications/progress", params: { ...progress, progressToken: token } })
  },
  notify,
  ask
})

export const betweenCalls = (client: Client): ReturnPath => ({
  onProgress: () => {},
  notify: (notification) => client.notify(notification),
  ask: (method, params) => client.ask?.(method, params) ?? Effect.fail(NO_ANSWER)
})
