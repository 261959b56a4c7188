/** The fake's conversations. They run the host's `conversations` callbacks in the same order, with no store and no reaper. */
import { Effect, Exit, Fiber, type Schema, Scope, Semaphore } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Conversation, Conversations } from "../../server/Conversations.ts"
import type { HostError } from "../../server/HostError.ts"
import { CurrentConversation } from "../../server/internal/conversation/typed.ts"
import { fail } from "../../server/internal/failures.ts"

/** It is created and opened on first use. Once it has ended and its last handler has settled, it is closed and deleted. */
export class FakeConversation {
  readonly id: string
  /** With `multiTurn`, a call holds this while it runs. */
  readonly lock = Semaphore.makeUnsafe(1)
  private readonly callbacks: Conversations
  private readonly supervisor: Supervisor
  private readonly scope = Scope.makeUnsafe()
  private data: Schema.Json | undefined
  private isCreated = false
  private loading: Fiber.Fiber<Conversation, HostError> | undefined
  private handlers = 0
  private hasEnded = false
  private keepers = 0
  private isEndDue = false

  constructor(id: string, callbacks: Conversations, supervisor: Supervisor) {
    this.id = id
    this.callbacks = callbacks
    this.supervisor = supervisor
  }

  use<A, E>(handler: (conversation: Conversation) => Effect.Effect<A, E>): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      if (this.hasEnded) return fail("gone")
      this.handlers++
      const earlier = this.loading?.pollUnsafe()
      if (!this.loading || (earlier && Exit.isFailure(earlier)))
        this.loading = this.supervisor.fork("open", this.load())
      return Fiber.join(this.loading).pipe(
        Effect.flatMap((loaded) => Effect.provideService(handler(loaded), CurrentConversation, loaded)),
        Effect.ensuring(Effect.sync(() => --this.handlers === 0 && this.hasEnded && this.dispose()))
      )
    })
  }

  /** Puts `end` off until the result is called, for a task that outlives its request or its session. */
  keep(): () => void {
    this.keepers++
    return () => --this.keepers === 0 && this.isEndDue && this.end()
  }

  end(): void {
    this.isEndDue = true
    if (this.keepers > 0) return
    if (!this.hasEnded && this.handlers === 0) this.dispose()
    this.hasEnded = true
  }

  /** Closes the value. At shutdown the fake's fibers are gone, so this runs in the caller's. */
  get close(): Effect.Effect<void> {
    return Effect.ignoreCause(Scope.close(this.scope, Exit.void), { log: "Error" })
  }

  private get stored(): Conversation {
    return { id: this.id, principal: undefined, data: this.data }
  }

  private load(): Effect.Effect<Conversation, HostError> {
    const { create, open } = this.callbacks
    return Effect.gen({ self: this }, function* () {
      if (!this.isCreated) {
        const data = yield* runCallback(() => create?.({ id: this.id, principal: undefined }))
        this.data = data === undefined ? undefined : JSON.parse(JSON.stringify(data))
        this.isCreated = true
      }
      if (!open) return this.stored
      const scope = Scope.forkUnsafe(this.scope)
      const opened = Scope.provide(
        runCallback(() => open(this.stored)),
        scope
      )
      const value = yield* Effect.onError(opened, (cause) => Scope.close(scope, Exit.failCause(cause)))
      return { ...this.stored, value }
    }).pipe(
      Effect.tapCause((cause) => Effect.logError("FakeServer: a conversation could not be created or opened.", cause)),
      Effect.catchCause(() => fail("create"))
    )
  }

  private dispose(): void {
    if (!this.loading) return
    const remove = runCallback(() => this.callbacks.delete?.(this.stored))
    const disposed = Fiber.await(this.loading).pipe(Effect.andThen(this.close), Effect.andThen(remove))
    this.supervisor.fork("delete", Effect.ignore(disposed, { log: "Error" }))
  }
}
