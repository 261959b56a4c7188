import type { Progress } from "@modelcontextprotocol/client"
import { type Context, Effect, Result } from "effect"
import type { Timer } from "../../core/internal/timers.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Inbound, Params } from "../../protocol/messages.ts"
import type { Abandon, Fault, Outcome, Outgoing } from "../../transport/internal/channel.ts"
import type { Session } from "../Session.ts"
import type { Connection } from "./connection.ts"
import type { Caller } from "./credentials.ts"

/** On whose behalf a request goes out. */
export interface Asker {
  readonly caller: Caller
  /** The caller's headers with the call's own. */
  readonly headers: HeaderMap
  readonly meta?: Params | undefined
  readonly context?: Context.Context<never>
  readonly handlers?: Session.Handlers | undefined
  readonly onProgress?: ((progress: Progress) => void) | undefined
  /** The last request, until its own response proves that it did not run. */
  outgoing?: Pending | undefined
}

export interface Prepared {
  readonly id: string
  readonly method: string
  readonly body: string
  readonly headers: HeaderMap
}

/** A request in flight: its limit on silence, and its cancellation. It ends exactly once. */
export class Pending implements Outgoing {
  readonly id: string
  readonly method: string
  readonly body: string
  readonly headers: HeaderMap
  readonly asker: Asker
  sent = false
  /** The server has reported progress or asked a question, so no later error can mean that it did not run. */
  begun = false
  private readonly connection: Connection
  private resume: ((outcome: Effect.Effect<unknown, Fault>) => void) | undefined
  private abandon: Abandon | undefined
  private timer: Timer | undefined

  constructor(connection: Connection, { id, method, body, headers }: Prepared, asker: Asker) {
    this.connection = connection
    this.id = id
    this.method = method
    this.body = body
    this.headers = headers
    this.asker = asker
  }

  start(resume: (outcome: Effect.Effect<unknown, Fault>) => void): void {
    this.resume = resume
    this.asker.outgoing = this
    this.connection.pending.set(this.id, this)
    // A subscription is silent by nature.
    if (this.method !== "subscriptions/listen") this.watch()
    this.abandon = this.connection.channel.request(this)
  }

  /** Starts the count of silence again. */
  touch(): void {
    const { timers, settings } = this.connection.pool
    timers.postpone(this.timer, settings.requestTimeout)
  }

  onMessage(message: Inbound): void {
    this.begun = true
    this.connection.receive(message, this)
  }

  settle(outcome: Outcome): void {
    this.end()?.(Result.isSuccess(outcome) ? Effect.succeed(outcome.success) : Effect.fail(outcome.failure))
  }

  /** Stops waiting and tells the server so. With a fault, the caller gets that. */
  cancel(fault?: Fault): void {
    const resume = this.end()
    if (!resume) return
    this.abandon?.()
    if (this.sent) this.connection.cancelOnServer(this)
    if (fault) resume(Effect.fail(fault))
  }

  private watch(): void {
    const { timers, settings } = this.connection.pool
    this.timer = timers.after(settings.requestTimeout, () => {
      if (this.connection.answers?.delays(this)) this.watch()
      else this.cancel({ _tag: "Silent", millis: settings.requestTimeout, sent: this.sent })
    })
  }

  private end(): Pending["resume"] {
    const { resume, connection } = this
    this.resume = undefined
    connection.pool.timers.clear(this.timer)
    connection.pending.delete(this.id)
    connection.answers?.stopFor(this)
    return resume
  }
}
