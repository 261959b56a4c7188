/** A call as data: where it comes from, what it asks for, and what it has done so far. */

import { Context, type Effect, type Latch, type Scope } from "effect"
import type { PoolClosed } from "../../../core/Errors.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { SpecType } from "../../../protocol/specTypes.ts"
import type { HookError, SessionError } from "../../../transport/Failures.ts"
import type { CheckedIdentity, ResolvedIdentity } from "../auth/identity.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Peer } from "../connection/peer.ts"
import type { History } from "./history.ts"
import type { CallOptions } from "./options.ts"
import type { Tally } from "./tally.ts"

/** Says why a session's calls may no longer be sent, if so. It is asked before each borrow, and before each send. */
export type Refusal = () => PoolClosed | undefined

/** From `pool.session()`: each attempt borrows the identity's session. With a `scope`, until that closes. */
export interface HandleSource {
  readonly _tag: "Handle"
  readonly identity: CheckedIdentity
  readonly resolve: Effect.Effect<ResolvedIdentity, HookError>
  readonly scope?: Scope.Scope
  readonly refusal?: Refusal | undefined
}

/** From `pool.lease()`: every call uses the session that the lease holds. */
export interface LeaseSource extends Pick<HandleSource, "identity" | "resolve" | "refusal"> {
  readonly _tag: "Lease"
  readonly connection: Connection
  readonly key: string
  readonly scope: Scope.Scope
  readonly released: Latch.Latch
  /** Gives a loss its `completedCalls`. */
  readonly tally: Tally
}

/** Given to `onOpen` or a handler. It needs no permit, and reuses the credentials and `_meta` of the call that triggered it. */
export interface HookSource extends Pick<HandleSource, "identity" | "refusal"> {
  readonly _tag: "Hook"
  readonly connection: Connection
  readonly trigger: RequestContext
}

export type Source = HandleSource | LeaseSource | HookSource

export interface ListOperation {
  readonly kind: "list"
  readonly method: string
  readonly type: SpecType
  /** The member of a page that holds the items. */
  readonly field: string
  /** The members that tell one item from another. */
  readonly idFields: ReadonlyArray<string>
  /** A server that declares this capability must know the method. */
  readonly capability?: "tools" | "resources" | "prompts"
}

/** `info` and `hold` send nothing: they give the session's `Info`, and its `Connection`. */
export type Operation = {
  readonly method: string
  readonly params?: Params | undefined
  /** For the kind `tool`. `start` gives the id of the call's task, and `wait` only follows the task that `params` names. */
  readonly task?: "start" | "wait"
} & (
  | { readonly kind: "tool" | "raw" | "notify" | "ping" | "info" | "hold" }
  | { readonly kind: "read"; readonly type: SpecType }
  | ListOperation
)

/** Makes a call of one `Session`. `A` is the result that the operation's kind gives. */
export type Run = <A>(operation: Operation, options?: unknown) => Effect.Effect<A, SessionError>

export interface Call {
  readonly source: Source
  readonly operation: Operation
  readonly options: CallOptions
  /** Those of the calling fiber. */
  readonly services: Context.Context<never>
  readonly timeout: number
  /** By `Timers.now`. */
  readonly deadline: number
  /** It is safe to repeat: read-only, or marked `idempotent`. */
  readonly isRepeatable: boolean
  readonly isTraced: boolean
  /** The attempts of `Retry.workflow` that it is inside. */
  readonly workflows: ReadonlyArray<Tally>
  readonly onProgress?: RequestContext["onProgress"]
  readonly interceptor: Interceptor | undefined
  readonly history: History
}

/** One try of a call, on one session. */
export interface Attempt {
  readonly call: Call
  readonly connection: Connection
  readonly context: RequestContext
}

/** Takes an attempt's permits, and sends it. */
export type Proceed = () => Effect.Effect<unknown, SessionError>

/** A relay or a proxy sets one around its calls, to see the session of each attempt and perhaps answer in its place. */
export interface Interceptor {
  readonly peer?: Peer
  intercept(attempt: Attempt, proceed: Proceed): Effect.Effect<unknown, SessionError>
}

export const Interceptor = Context.Reference<Interceptor | undefined>("mcp-sessions/Interceptor", {
  defaultValue: () => undefined
})

const READ_ONLY_METHODS =
  /^(ping|server\/discover|(tools|prompts|resources|resources\/templates)\/list|resources\/read|prompts\/get|completion\/complete|notifications\/roots\/list_changed)$/

/** A call that sends nothing needs no permit, and is neither traced nor timed. */
export const sendsNothing = ({ kind }: Operation): boolean => kind === "info" || kind === "hold"

/** Whether it changes nothing on the server. */
export const isReadOnly = (operation: Operation): boolean =>
  operation.kind === "raw" || operation.kind === "notify"
    ? READ_ONLY_METHODS.test(operation.method)
    : operation.kind !== "tool"

export const LIST_TOOLS: ListOperation = {
  kind: "list",
  method: "tools/list",
  type: "ListToolsResult",
  field: "tools",
  idFields: ["name"],
  capability: "tools"
}
