import { MutableList } from "effect"
import type { Timer, Timers } from "../../../core/internal/timers.ts"

/** A body is handed on in pieces of this size, so that a slow reader can be told from one that has stopped. */
export const PIECE_BYTES = 128 * 1024

/** A sender is asked to wait while the backlog is larger than this. */
const HIGH_WATER_BYTES = 1024 * 1024

/** A reader that takes nothing for this long is disconnected. */
const STALL_TIMEOUT = 30_000

/** What a GET stream carries may be meant for many clients, so its senders give up on an idle reader much sooner. */
const GET_PATIENCE = 2000

/** A socket, or a web stream. */
export interface Sink {
  /** Gives false when the sink is full. Its owner then calls `resume` once there is room, or `discard`. */
  write(piece: string | Uint8Array): boolean
  end(): void
  /** Breaks off the response. */
  cut(): void
}

const encoder = new TextEncoder()

/**
 * The part of a response's body that its reader has not taken yet. It is kept as bytes, outside the JavaScript heap.
 * Whenever the sink is full, a timer runs that ends in a cut. Without `timers` the reader is trusted, and never cut.
 */
export class Backlog {
  size = 0
  /** `ending`: the last chunk is in. `over`: the sink has ended, or is gone. */
  private state: "open" | "ending" | "over" = "open"
  private reader: "ready" | "busy" | "idle" = "ready"
  private readonly sink: Sink
  private readonly timers: Timers | undefined
  private readonly patience: number
  private readonly pieces = MutableList.make<Uint8Array>()
  private timer: Timer | undefined
  private caughtUp: Promise<void> | undefined
  private releaseSenders: (() => void) | undefined

  constructor(sink: Sink, timers: Timers | undefined, method: string) {
    this.sink = sink
    this.timers = timers
    this.patience = method === "GET" ? GET_PATIENCE : STALL_TIMEOUT
  }

  /** Cuts a reader that is more than `limit` bytes behind. A promise, which never rejects, asks the sender to wait. */
  write(chunk: string | Uint8Array, limit: number): Promise<void> | undefined {
    if (this.timers && this.state === "open" && this.size > limit) this.cut()
    if (this.state !== "open") return undefined
    if (this.reader === "ready" && chunk.length <= PIECE_BYTES) return void this.hand(chunk)
    const bytes = typeof chunk === "string" ? encoder.encode(chunk) : chunk
    for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
      MutableList.append(this.pieces, bytes.subarray(at, at + PIECE_BYTES))
    }
    this.size += bytes.length
    this.flush()
    if (this.size <= HIGH_WATER_BYTES || this.reader === "idle") return undefined
    this.caughtUp ??= new Promise((resolve) => {
      this.releaseSenders = resolve
    })
    return this.caughtUp
  }

  /** Ends the sink, once it has taken the rest. */
  end(): void {
    if (this.state !== "open") return
    this.state = "ending"
    this.release()
    this.flush()
  }

  resume(): void {
    this.timers?.clear(this.timer)
    this.reader = "ready"
    this.flush()
    if (this.size <= HIGH_WATER_BYTES) this.release()
  }

  /** Drops the rest, since the reader has gone. */
  discard(): void {
    this.state = "over"
    this.size = 0
    MutableList.clear(this.pieces)
    this.timers?.clear(this.timer)
    this.release()
  }

  private flush(): void {
    while (this.reader === "ready" && this.pieces.length > 0) {
      const piece = MutableList.take(this.pieces) as Uint8Array
      this.size -= piece.length
      this.hand(piece)
    }
    if (this.reader !== "ready" || this.state !== "ending") return
    this.state = "over"
    this.sink.end()
  }

  private hand(piece: string | Uint8Array): void {
    if (this.sink.write(piece) || this.state === "over") return
    this.reader = "busy"
    this.timer = this.timers?.after(this.patience, () => {
      this.reader = "idle"
      this.timer = this.timers?.after(STALL_TIMEOUT - this.patience, () => this.cut())
      this.release()
    })
  }

  private cut(): void {
    this.discard()
    this.sink.cut()
  }

  private release(): void {
    this.releaseSenders?.()
    this.caughtUp = this.releaseSenders = undefined
  }
}
