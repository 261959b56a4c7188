/** The requests that are running on one session. A question that names no request is attributed to one of them, or refused. */
import { Deferred, Effect, Exit, Latch } from "effect"
import type { Connection } from "../../client/internal/connection/connection.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import type { Sender } from "./caller.ts"

/** How long a newcomer waits for the server to end the call whose question was displaced. */
const DISPLACED_CALL_WAIT = 1000

const DISPLACED: RpcError = {
  code: Code.internalError,
  message: "The client has not answered in time, and other clients need this session"
}

interface OpenQuestion {
  readonly sender: Sender
  readonly askedAt: number
  readonly displaced: Deferred.Deferred<never, RpcError>
}

/** Clients without a session cannot be told apart, so each of their requests counts as another client's. */
const isSameClient = (a: Sender, b: Sender): boolean =>
  a === b || (a.client === b.client && a.client.kind !== "sessionless")

/** A call's failure, and the faults of a request that restores a session, after which the server may still be at work. */
const UNANSWERED: ReadonlySet<string | undefined> = new Set(["OutcomeUnknown", "Silent", "Cut"])

const mayStillRun = (exit: Exit.Exit<unknown, { readonly _tag: string }>): boolean => {
  const failure = Exit.findErrorOption(exit).valueOrUndefined
  return failure ? UNANSWERED.has(failure._tag) : Exit.isFailure(exit)
}

export class Callers {
  private readonly connection: Connection
  /** The requests in flight. One that somebody waits for has a latch, which opens when it ends. */
  private readonly running = new Map<Sender, Latch.Latch | undefined>()
  private readonly questions = new Set<OpenQuestion>()
  /** Until then, the server may still be working on a call that nobody waits for, and ask about it. */
  private inDoubtUntil = -Infinity

  constructor(connection: Connection) {
    this.connection = connection
  }

  get first(): Sender | undefined {
    return this.running.keys().next().value
  }

  /** A request of the one client that has any running. A server that asks is waiting, so a question must be that client's. */
  get ofOnlyClient(): Sender | undefined {
    const { first } = this
    const isOnly = first && [...this.running.keys()].every((other) => isSameClient(first, other))
    return isOnly && this.connection.timers.now() >= this.inDoubtUntil ? first : undefined
  }

  /** Counts `sender` while its request runs. */
  during<A, E extends { readonly _tag: string }>(sender: Sender, send: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    const counted = Effect.acquireUseRelease(
      Effect.sync(() => this.running.set(sender, undefined)),
      send,
      (_, exit) => Effect.sync(() => this.remove(sender, mayStillRun(exit)))
    )
    return this.questions.size === 0 ? counted : Effect.andThen(this.displaceStaleQuestions(sender), counted)
  }

  /**
   * Asks a question that was attributed to `sender`. While its call runs, no other client can be asked one, so after
   * `--timeout` without an answer it is refused as soon as another client calls.
   */
  ask(sender: Sender, method: string, params: Params | undefined): Effect.Effect<Params, RpcError> {
    const question: OpenQuestion = { sender, askedAt: this.connection.timers.now(), displaced: Deferred.makeUnsafe() }
    return Effect.acquireUseRelease(
      Effect.sync(() => this.questions.add(question)),
      () => Effect.raceFirst(sender.returnPath.ask(method, params), Deferred.await(question.displaced)),
      () => Effect.sync(() => this.questions.delete(question))
    )
  }

  private displaceStaleQuestions(newcomer: Sender): Effect.Effect<void> {
    const { timers, silenceLimit } = this.connection
    const stale = [...this.questions].filter(
      ({ sender, askedAt }) => timers.now() - askedAt >= silenceLimit && !isSameClient(sender, newcomer)
    )
    const ends = stale.map(({ sender }) => this.endOf(sender))
    for (const { displaced } of stale) Deferred.doneUnsafe(displaced, Effect.fail(DISPLACED))
    return timers.limit(Effect.all(ends, { discard: true }), DISPLACED_CALL_WAIT, () => Effect.void)
  }

  private endOf(sender: Sender): Effect.Effect<void> {
    if (!this.running.has(sender)) return Effect.void
    const ended = this.running.get(sender) ?? Latch.makeUnsafe()
    this.running.set(sender, ended)
    return ended.await
  }

  private remove(sender: Sender, mayStillRun: boolean): void {
    const { timers, silenceLimit } = this.connection
    const ended = this.running.get(sender)
    this.running.delete(sender)
    if (mayStillRun) this.inDoubtUntil = timers.now() + silenceLimit
    ended?.openUnsafe()
  }
}
