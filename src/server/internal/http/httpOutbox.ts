import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Deferred, Effect, Latch } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { eventOf } from "../../../protocol/eventStream.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { stringifyJson } from "../../../protocol/json.ts"
import type { HostError } from "../../HostError.ts"
import { unsendable } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import type { Accepted } from "./accept.ts"
import { JSON_TYPE } from "./refusal.ts"
import { MAX_UNREAD_BYTES, type RoundTrip } from "./roundTrip.ts"

const STREAM_HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no"
}

/** Often enough for the idle timeouts of proxies, which start at 30 seconds. */
const KEEP_ALIVE_INTERVAL = 10_000

/** One timer that calls a function for each open response. */
export type KeepAlive = Record<"add" | "delete", (tick: () => void) => unknown>

/** The timer stops while no response is open, so that the process can exit. */
export const makeKeepAlive = (supervisor: Supervisor): KeepAlive => {
  const ticks = new Set<() => void>()
  const isNeeded = Latch.makeUnsafe(false)
  const tickAll = Effect.map(isNeeded.whenOpen(Effect.sleep(KEEP_ALIVE_INTERVAL)), () => {
    for (const tick of ticks) tick()
    if (ticks.size === 0) isNeeded.closeUnsafe()
  })
  supervisor.loop("keep-alive", Effect.forever(tickAll))
  return { add: (tick) => ticks.add(tick) && isNeeded.openUnsafe(), delete: (tick) => ticks.delete(tick) }
}

const serialize = (response: JSONRPCResponse): string => {
  try {
    return stringifyJson(response)
  } catch {
    return stringifyJson(unsendable(response))
  }
}

/** Keeps what an outbox sends, so that the client can ask for it again. */
export interface Recorder {
  /** Takes each message as JSON. A promise asks the sender to wait. */
  add(json: string): void | Promise<void>
  /** Every request has ended. `wasRefused`: the handler did nothing, and the client is told to retry. */
  end(wasRefused: boolean): void
  /** For a stream that `Last-Event-ID` resumes: the id of the latest event. */
  readonly eventId?: string | undefined
  /** The event that begins the stream, for a client that takes one with no message. */
  readonly priming?: string | undefined
}

interface HttpOutboxOptions {
  readonly recorder?: Recorder | undefined
  /** How many requests end in it. Default: 1. */
  readonly requests?: number
  readonly headers?: HeaderMap | undefined
  /** Writes a comment when the response has been quiet. Without it, the outbox sets no timer. */
  readonly keepAlive?: KeepAlive
  /** Writes no comment before the first message, because until then the backend may still choose the status. */
  readonly defersStatus?: boolean
  /** Makes `prime` do nothing. */
  readonly defersPriming?: boolean | undefined
  /** Default: both. */
  readonly accepted?: Accepted
  /** Takes the messages before the response, if the client accepts no stream. Default: they are dropped. */
  readonly sendAside?: Outbox["send"]
}

/**
 * An HTTP response: plain JSON if a single response is all that it carries, and otherwise an event stream. A client that
 * accepts only one of the two gets that one.
 */
export class HttpOutbox implements Outbox {
  readonly closeStream: Outbox["closeStream"]
  private readonly http: RoundTrip
  private readonly options: HttpOutboxOptions
  private readonly ended = Deferred.makeUnsafe<boolean, HostError>()
  /** The responses so far, for a client that accepts no stream. */
  private readonly collected: Array<string> | undefined
  private unanswered: number
  private allSucceeded = true
  private isStreaming = false
  private isQuiet = false

  constructor(http: RoundTrip, options: HttpOutboxOptions = {}) {
    this.http = http
    this.options = options
    this.unanswered = options.requests ?? 1
    if (options.recorder?.priming) {
      this.closeStream = () => {
        this.prime()
        http.end()
      }
    }
    if (options.accepted === "json") this.collected = []
    else if (!options.defersStatus) options.keepAlive?.add(this.tick)
  }

  /** Waits for every request to end, and says whether each got a result. On a failure, `http` is still unanswered. */
  get done(): Effect.Effect<boolean, HostError> {
    return Deferred.await(this.ended)
  }

  /** Starts the stream with a comment, since some frameworks send no headers until there is a body. */
  open(): void {
    this.write(": open\n\n")
  }

  send(message: JSONRPCMessage): void | Promise<void> {
    if (this.collected) return this.options.sendAside?.(message)
    const json = stringifyJson(message)
    const followed = this.options.recorder?.add(json)
    return this.write(this.eventOf(json), MAX_UNREAD_BYTES) ?? followed
  }

  /** Sends a message of a stream that is being resumed. */
  resend(json: string, eventId: string): void | Promise<void> {
    return this.write(eventOf(json, eventId), MAX_UNREAD_BYTES)
  }

  /** Starts the stream with the recorder's priming event, unless the response has begun or ended. */
  prime(): void {
    if (this.unanswered > 0 && !this.http.isAnswered && !this.options.defersPriming) this.write("")
  }

  end(response?: JSONRPCResponse, retryableError?: HostError): void {
    const { http, options } = this
    this.allSucceeded &&= response !== undefined && !("error" in response)
    if (--this.unanswered > 0) {
      if (response && this.collected) this.collected.push(serialize(response))
      else if (response) this.write(this.eventOf(this.record(response)))
      return
    }
    const isRefused = retryableError !== undefined && (options.requests ?? 1) === 1 && !http.isAnswered
    // A response that is answered and not streaming was answered by the backend itself.
    const isDue = !isRefused && (this.isStreaming || !http.isAnswered)
    const json = response && !isRefused && (isDue || options.recorder) ? this.record(response) : undefined
    options.recorder?.end(isRefused)
    if (isDue) this.finish(json)
    options.keepAlive?.delete(this.tick)
    Deferred.doneUnsafe(this.ended, isRefused ? Effect.fail(retryableError) : Effect.succeed(this.allSucceeded))
  }

  /** Stops the keep-alive of a response that may be ended in another way. */
  dismiss(): void {
    this.options.keepAlive?.delete(this.tick)
  }

  private record(response: JSONRPCResponse): string {
    const json = serialize(response)
    this.options.recorder?.add(json)
    return json
  }

  private eventOf(json: string): string {
    return eventOf(json, this.options.recorder?.eventId)
  }

  private finish(json: string | undefined): void {
    const { collected, options } = this
    const headers = { ...JSON_TYPE, ...options.headers }
    if (collected) {
      if (json !== undefined) collected.push(json)
      // With every request cancelled, there is no JSON to give.
      if (collected.length === 0) this.http.reply(202, { ...options.headers })
      else this.http.reply(200, headers, (options.requests ?? 1) > 1 ? `[${collected.join(",")}]` : collected[0])
    } else if (json !== undefined && !this.isStreaming && options.recorder?.priming) {
      this.http.reply(200, { ...STREAM_HEADERS, ...options.headers }, options.recorder.priming + this.eventOf(json))
    } else if (json !== undefined && !this.isStreaming && options.accepted !== "stream") {
      this.http.reply(200, headers, json)
    } else {
      this.write(json && this.eventOf(json))
      this.http.end()
    }
  }

  /** Makes the response an event stream, if it is not one yet. Responses and comments are few, so they need no `limit`. */
  private write(chunk: string | undefined, limit = Infinity): Promise<void> | undefined {
    if (!this.isStreaming) {
      this.isStreaming = true
      this.http.open(200, { ...STREAM_HEADERS, ...this.options.headers })
      this.options.keepAlive?.add(this.tick)
      if (this.options.recorder?.priming) this.http.write(this.options.recorder.priming)
    }
    this.isQuiet = false
    return chunk ? this.http.write(chunk, limit) : undefined
  }

  private readonly tick = (): void => {
    if (this.isQuiet) this.write(": keepalive\n\n")
    this.isQuiet = true
  }
}
