import { Effect, Exit, Fiber, Scope } from "effect"
import type { CloseReason } from "../../../core/internal/lease/leases.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import { RequestTable } from "../backend/requestTable.ts"
import type { Cancellation } from "../cancellation.ts"
import { ConversationOwner, type Handler, type HostParts } from "../conversation/owner.ts"
import { CurrentConversation } from "../conversation/typed.ts"
import type { ConversationValue, ConversationValues } from "../conversation/value.ts"
import { hostError } from "../failures.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Tasks } from "../tasks/tasks.ts"

/** A session's place in its registry. */
interface Place {
  /** Keeps the place from idle expiry and eviction, until the result is called. Gives nothing while it opens or closes. */
  readonly borrow: () => (() => void) | undefined
  readonly vacate: (reason: CloseReason) => void
}

interface SessionParts extends HostParts {
  /** Present only with `conversations.open`. */
  readonly values?: ConversationValues | undefined
}

/**
 * The state only moves forward. A closed session has no request in flight and starts no handler, and its scope is
 * closed or closing. A `multiTurn` conversation has no backend, since its turns arrive through other sessions.
 */
type State =
  | { readonly _tag: "Opening" }
  | { readonly _tag: "Open"; readonly backend: Backend | undefined }
  | { readonly _tag: "Closed"; readonly reason: CloseReason }

/**
 * One HTTP session, transport, stateless request or `multiTurn` conversation, while it is loaded in this process.
 * `close` is the one way out, whatever the reason.
 */
export class HostedSession {
  readonly owner: ConversationOwner
  readonly requests: RequestTable
  /**
   * Closes with the session. That interrupts the fiber of each request, and aborts each handler through its child scope.
   */
  readonly scope = Scope.makeUnsafe("parallel")
  private readonly place: Place
  private readonly host: HostParts
  private readonly value: ConversationValue | undefined
  private state: State = { _tag: "Opening" }
  /** The requests and handlers that keep it busy. They share one borrow of its place, and one heartbeat. */
  private uses = 0
  private giveBack: (() => void) | undefined
  private runningTasks: Set<AbortController> | undefined

  constructor(record: StoredRecord, host: SessionParts, place: Place) {
    this.owner = new ConversationOwner(record, host, () => this.close("lost"))
    this.value = host.values?.make(record, () => this.close("lost"))
    this.host = host
    this.place = place
    this.requests = new RequestTable(
      (answer) => Fiber.runIn(host.supervisor.forkForCaller("request", answer), this.scope),
      (request) => host.telemetry.measure(request, record.policy.kind !== "transport")
    )
  }

  get principal(): string | undefined {
    return this.owner.record.value.principal
  }

  get supervisor(): Supervisor {
    return this.host.supervisor
  }

  get tasks(): Tasks | undefined {
    return this.host.tasks
  }

  get isIdle(): boolean {
    return this.state._tag === "Open" && this.uses === 0
  }

  /** Whether it has closed for good, and has not only been unloaded from this process. */
  get hasEnded(): boolean {
    const { state, owner } = this
    if (state._tag !== "Closed") return false
    return !owner.record.policy.isShared || state.reason === "closed" || state.reason === "lost"
  }

  /** What to tell a client whose request finds the session closed. It may be able to come back, to a session that was only unloaded. */
  get closedError(): HostError | undefined {
    if (this.state._tag !== "Closed") return undefined
    const { reason } = this.state
    if (reason === "shutdown" || reason === "capacity") return hostError(reason)
    // A shared session that was idle here has only lost its place: it may be in use on another replica.
    return hostError(reason === "idle" && this.owner.record.policy.isShared ? "capacity" : "gone")
  }

  get backend(): Effect.Effect<Backend, HostError> {
    const { state } = this
    if (state._tag === "Open" && state.backend) return Effect.succeed(state.backend)
    return Effect.fail(this.closedError ?? hostError("gone"))
  }

  /** After `close`, waits a while for the conversation's value to close. */
  get valueClosed(): Effect.Effect<void> {
    return this.value?.closed ?? Effect.void
  }

  markOpen(backend: Backend | undefined, resumed: boolean): void {
    if (this.state._tag !== "Opening") return
    this.state = { _tag: "Open", backend }
    this.host.telemetry.opened(this.owner.record, resumed)
  }

  /** Until the result is called, the session is not idle, here or in the store. */
  beginUse(): () => void {
    this.giveBack ??= this.place.borrow()
    if (this.uses++ === 0) this.owner.heartbeat?.setBusy(true)
    return () => {
      if (--this.uses > 0) return
      const { giveBack } = this
      this.giveBack = undefined
      this.owner.heartbeat?.setBusy(false)
      giveBack?.()
    }
  }

  /**
   * Runs a handler on the session's conversation. `cancellation` or the session's close aborts it. A promise may ignore
   * that, and its conversation must not be deleted under it, so the result waits until the handler has settled. Run it
   * in a fiber that only the host's teardown interrupts.
   */
  runHandler<A, E>(handler: Handler<A, E>, cancellation?: Cancellation): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      const refusal = this.handlerError ?? (cancellation?.aborted && hostError("cancelled"))
      if (refusal) return Effect.fail(refusal)
      const controller = new AbortController()
      const cancel = (): void => controller.abort(hostError("cancelled"))
      cancellation?.addEventListener("abort", cancel)
      const scope = Scope.forkUnsafe(this.scope)
      const abortIfClosed = Effect.sync(() => this.handlerError && controller.abort(this.handlerError))
      const endUse = this.beginUse()
      const used = this.owner.use(this.equip(handler), controller)
      const work = Effect.andThen(Scope.addFinalizer(scope, abortIfClosed), used)
      return Effect.onExit(work, () => {
        cancellation?.removeEventListener("abort", cancel)
        endUse()
        return Scope.close(scope, Exit.void)
      })
    })
  }

  /**
   * `runHandler` for a task, which outlives its request and its session: only `controller` and `stopTasks` abort it. It
   * holds the conversation, and the session's place, until it has settled. `run` takes its own turn, with `takeTurn`.
   */
  runTask<A, E>(run: Handler<A, E>["run"], controller: AbortController): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      if (this.handlerError) return Effect.fail(this.handlerError)
      const [endUse, endTask] = [this.beginUse(), this.requests.beginTask()]
      this.runningTasks ??= new Set()
      this.runningTasks.add(controller)
      const settled = Effect.sync(() => {
        this.runningTasks?.delete(controller)
        endTask()
        endUse()
      })
      return Effect.ensuring(this.owner.use(this.equip({ isTurn: false, run }), controller), settled)
    })
  }

  /** For when the session's place is taken away, which under a task only shutdown does. */
  stopTasks(): void {
    for (const controller of [...(this.runningTasks ?? [])]) controller.abort(hostError("shutdown"))
  }

  /** Ends the session on every replica, and closes it here, without waiting for the store. */
  endEverywhere(): void {
    if (this.state._tag !== "Closed") this.owner.endEventually(() => this.close("closed"))
  }

  /** Answers the requests in flight, and aborts the handlers. Once they have settled, the value is closed. */
  close(reason: CloseReason): void {
    const { _tag: before } = this.state
    if (before === "Closed") return
    this.state = { _tag: "Closed", reason }
    this.place.vacate(reason)
    if (before === "Open") this.host.telemetry.closed(this.owner.record, reason)
    this.requests.cutOff(reason)
    const finalizers = Scope.closeUnsafe(this.scope, Exit.void)
    if (finalizers) this.host.supervisor.fork("session close", finalizers)
    if (this.value) this.value.close(() => this.owner.close())
    else this.owner.close()
  }

  /** Gives a handler the conversation's value, and makes the conversation `current` for it. */
  private equip<A, E>(handler: Handler<A, E>): Handler<A, E | HostError> {
    const run: Handler<A, E>["run"] = (conversation, signal) =>
      Effect.provideService(handler.run(conversation, signal), CurrentConversation, conversation)
    return this.value?.provideTo({ ...handler, run }) ?? { ...handler, run }
  }

  /** What to tell a handler that finds the session closed. For it, a session that was unloaded is gone too. */
  private get handlerError(): HostError | undefined {
    const { state } = this
    return state._tag === "Closed" ? hostError(state.reason === "shutdown" ? "shutdown" : "gone") : undefined
  }
}
