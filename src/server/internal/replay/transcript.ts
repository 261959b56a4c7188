import type { RequestId } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { Budget, Kept } from "./budget.ts"
import type { CallEnding, MessageSink, OwnCall } from "./log.ts"

/** What a transcript needs of its log. */
export interface Keeper {
  readonly budget: Budget<Transcript>
  /** What a call that has messages is charged besides them. */
  readonly callBytes: number
  /** Whether it cannot make room now, since it has yet to remove what was dropped earlier. */
  isBehind?(): boolean
  onMessage?(transcript: Transcript): void
  /** Whether its messages have moved from memory to a store. */
  hasMoved?(transcript: Transcript): boolean
  onEnd(transcript: Transcript): void
}

interface Follower {
  readonly reader: MessageSink
  /** The last message that it has. */
  readonly after: number
  readonly end: (ending: "ended" | "unrun" | undefined) => void
}

/** The size of the objects around each message. */
const MESSAGE_BYTES = 64

/** A connection may look open long after its client has gone, so a newcomer displaces the oldest. */
const MAX_FOLLOWERS = 4

/** V8 keeps text that is not ASCII in up to two bytes for each unit, and a store in up to three. */
const sizeOf = (text: string): number => {
  const bytes = Buffer.byteLength(text)
  return bytes === text.length ? bytes : Math.max(bytes, 2 * text.length)
}

/**
 * What one POST has sent, in the process that serves it. `state` only moves forward, and `running` is reached only from
 * `entered`. `messages` holds the latest of the `count` messages, as far as the budget has room.
 */
export class Transcript implements OwnCall, Kept {
  readonly id: string
  readonly principal: string | undefined
  readonly requestIds: ReadonlyArray<RequestId> | undefined
  state: "entered" | "running" | "ended" | "unrun" = "entered"
  count = 0
  messages: Array<string> | undefined
  deadline = Infinity
  bytes = 0
  position = -1
  arrival = 0
  private readonly keeper: Keeper
  private followers: Array<Follower> | undefined
  private onCancel: ((params: Params) => void) | undefined

  constructor(keeper: Keeper, id: string, principal: string | undefined, requestIds?: ReadonlyArray<RequestId>) {
    this.keeper = keeper
    this.id = id
    this.principal = principal
    this.requestIds = requestIds
  }

  get ending(): "ended" | "unrun" | undefined {
    return this.state === "ended" || this.state === "unrun" ? this.state : undefined
  }

  /** How many messages come before those that are kept. */
  get dropped(): number {
    return this.count - (this.messages?.length ?? 0)
  }

  isOverAt(index: number): boolean {
    return this.ending !== undefined && index >= this.count
  }

  start(onCancel: (params: Params) => void): boolean {
    if (this.state !== "entered") return false
    this.state = "running"
    this.onCancel = onCancel
    return true
  }

  add(json: string): void | Promise<void> {
    const { budget } = this.keeper
    const size = sizeOf(json) + MESSAGE_BYTES
    const ofCall = this.keeper.callBytes + 2 * (this.principal?.length ?? 0)
    // Making room may drop this call's earlier messages too.
    if (!this.keeper.isBehind?.() && budget.makeRoom(this.principal, size + ofCall)) {
      budget.charge(this, this.bytes === 0 ? size + ofCall : size)
      if (this.messages) this.messages.push(json)
      else this.messages = [json]
    } else budget.drop(this, false)
    const index = ++this.count
    this.keeper.onMessage?.(this)
    // Only the newest follower holds the sender back, since the others may be connections whose client has gone.
    return this.followers?.map(({ reader, after }) => (index > after ? reader(json, index) : undefined)).at(-1)
  }

  end(ending: "ended" | "unrun"): void {
    if (this.ending) return
    const { followers = [] } = this
    this.state = ending
    this.onCancel = this.followers = undefined
    this.keeper.onEnd(this)
    for (const follower of followers) follower.end(ending)
  }

  abandon(): void {
    if (this.state === "entered") this.end("unrun")
  }

  cancel(params: Params): Effect.Effect<void> {
    return Effect.sync(() => {
      this.abandon()
      this.onCancel?.(params)
    })
  }

  follow(after: number, reader: MessageSink): Effect.Effect<CallEnding | undefined> {
    return Effect.callback((resume) => {
      if (this.keeper.hasMoved?.(this)) return resume(Effect.undefined)
      const { dropped, messages = [], ending } = this
      const end: Follower["end"] = (how) => resume(Effect.succeed(how === "ended" && dropped > after ? "lost" : how))
      for (let at = Math.max(after - dropped, 0); at < messages.length; at++) {
        reader(messages[at] as string, dropped + at + 1)
      }
      if (ending) return end(ending)
      const follower = { reader, after, end }
      const displaced = this.followers?.length === MAX_FOLLOWERS ? this.followers.shift() : undefined
      this.followers = [...(this.followers ?? []), follower]
      displaced?.end(undefined)
      return Effect.sync(() => {
        this.followers = this.followers?.filter((other) => other !== follower)
      })
    })
  }
}
