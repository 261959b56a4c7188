/** Where a host keeps its calls for replay: in its memory, or in a durable store. */
import type { RequestId } from "@modelcontextprotocol/server"
import type { Effect } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { Key } from "../../../protocol/replay.ts"
import type { HostError } from "../../HostError.ts"
import type { Standing } from "./verdicts.ts"

/** `unrun`: no handler has started, and none will. `lost`: some of what the call sent is gone, or its process is. */
export type CallEnding = "ended" | "unrun" | "lost"

/** Takes a call's messages, which are numbered from 1. A promise asks the sender to wait. */
export type MessageSink = (json: string, index: number) => void | Promise<void>

/** What the log has of one POST, which this process or another serves. */
export interface LoggedCall {
  readonly principal: string | undefined
  /** For a stream: the ids of its requests. */
  readonly requestIds: ReadonlyArray<RequestId> | undefined
  /** Whether it has ended with no message after this one. */
  isOverAt(index: number): boolean
  /** Gives `reader` each message after the first `after`. The result is absent if the reader must come back for the rest. */
  follow(after: number, reader: MessageSink): Effect.Effect<CallEnding | undefined>
  cancel(params: Params): Effect.Effect<void, HostError>
}

/** A call whose record this process has created, and alone may change. */
export interface OwnCall extends LoggedCall {
  /** How many messages it has sent. */
  readonly count: number
  /** Call it just before the handler may start. Gives false if the call has been ended, and so must not. */
  start(onCancel: (params: Params) => void): boolean
  add(json: string): void | Promise<void>
  end(ending: "ended" | "unrun"): void
  /** Ends it as unrun, unless it has started. */
  abandon(): void
}

/**
 * `Found` with no `call`: the log will never know more, as when the record went between the create and the read. `Unread`:
 * the key has a record, which cannot be read now. `Full`: it has none, and no request with it and this principal will run.
 */
export type Entered =
  | { readonly _tag: "Created"; readonly call: OwnCall; readonly standing: Standing }
  | { readonly _tag: "Found"; readonly call: LoggedCall | undefined }
  | { readonly _tag: "Unread" | "Full" }

export interface Log {
  /** Reads the standing anew. */
  readonly standing: Effect.Effect<Standing, HostError>
  /** The standing as last read, with its time moved on. It may be stale, so no verdict may rest on it. */
  readonly estimate: Effect.Effect<Standing, HostError>
  /** Creates the key's record, unless it has one. Only one caller ever creates it. */
  enter(key: Key, principal: string | undefined): Effect.Effect<Entered, HostError>
  /** Creates the record of a stream, under a new id. Gives nothing if the log cannot now. */
  openStream(
    id: string,
    principal: string | undefined,
    requestIds: ReadonlyArray<RequestId>
  ): Effect.Effect<OwnCall | undefined>
  /** By a key's text, or a stream's id. */
  find(id: string): Effect.Effect<LoggedCall | undefined, HostError>
}
