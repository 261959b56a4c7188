import { Effect, type Scope } from "effect"
import type { Backend } from "../backend/backend.ts"
import { isRequest } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import type { Recorder } from "../http/httpOutbox.ts"
import type { Post } from "../http/readRequest.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { OwnCall } from "./log.ts"
import { OutlivingRoundTrip } from "./outlivingRoundTrip.ts"

/** How long a client is told to wait before it resumes, in milliseconds. */
const RETRY = 500

const NO_OUTBOX: Outbox = { send: () => {}, end: () => {} }

/** A stream that `Last-Event-ID` resumes. */
interface ResumableStream {
  readonly id: string
  /** Clients before revision 2025-11-25 fail on an event that has no message. */
  readonly isPrimed: boolean
}

export const eventIdOf = (stream: string, index: number): string => `${stream}.${index}`

/** One POST whose outbox writes to the log too. */
export class RecordedCall implements Recorder {
  /** What the session and the backend are given in place of the connection. */
  readonly http: OutlivingRoundTrip
  readonly priming: string | undefined
  private readonly call: OwnCall
  private readonly post: Post
  private readonly stream: ResumableStream | undefined

  constructor(call: OwnCall, http: RoundTrip, post: Post, stream?: ResumableStream) {
    this.call = call
    this.http = new OutlivingRoundTrip(http)
    this.post = post
    this.stream = stream
    this.priming = stream?.isPrimed ? `id: ${eventIdOf(stream.id, 0)}\nretry: ${RETRY}\ndata: \n\n` : undefined
  }

  /** Ends the call as unrun if the scope closes before `start`. */
  get inScope(): Effect.Effect<RecordedCall, never, Scope.Scope> {
    return Effect.as(
      Effect.addFinalizer(() => Effect.sync(() => this.call.abandon())),
      this
    )
  }

  get eventId(): string | undefined {
    return this.stream && eventIdOf(this.stream.id, this.call.count)
  }

  /** Call it in the step that hands the POST to the backend. Gives false if it has been cancelled, and must not be. */
  start({ requests }: HostedSession, backend: Backend): boolean {
    const { era, messages } = this.post
    return this.call.start((given) => {
      const params = { ...given, requestId: messages.find(isRequest)?.id }
      const cancellation = { jsonrpc: "2.0", method: "notifications/cancelled", params } as const
      if (era === "legacy") requests.dispatch(backend, [cancellation], NO_OUTBOX, this.http)
      this.http.leave()
    })
  }

  add(json: string): void | Promise<void> {
    return this.http.isUnrun ? undefined : this.call.add(json)
  }

  end(wasRefused: boolean): void {
    this.call.end(wasRefused || this.http.isUnrun ? "unrun" : "ended")
  }
}
