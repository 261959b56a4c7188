import { Cause, Effect, Exit, Fiber, Scope } from "effect"
import type { CloseReason } from "../../../core/internal/lease/leases.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import { RequestTable } from "../backend/requestTable.ts"
import type { ConversationOwner, Handler } from "../conversation/owner.ts"
import { fail, hostError } from "../failures.ts"
import type { Telemetry } from "../telemetry.ts"

/** A session's place in its registry. */
export interface Place {
  /** Keeps the place from idle expiry and eviction, until the result is called. Gives nothing while it opens or closes. */
  readonly borrow: () => (() => void) | undefined
  readonly vacate: (reason: CloseReason) => void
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
  /** Closes with the session. It holds the fiber of each request, and a child scope for each handler. */
  readonly scope = Scope.makeUnsafe("parallel")
  private readonly place: Place
  private readonly supervisor: Supervisor
  private readonly telemetry: Pick<Telemetry, "opened" | "closed" | "measure">
  private state: State = { _tag: "Opening" }
  /** The requests and handlers that keep it busy. They share one borrow of its place, and one heartbeat. */
  private uses = 0
  private giveBack: (() => void) | undefined

  constructor(owner: ConversationOwner, place: Place, supervisor: Supervisor, telemetry: HostedSession["telemetry"]) {
    this.owner = owner
    this.place = place
    this.supervisor = supervisor
    this.telemetry = telemetry
    this.requests = new RequestTable(
      (answer) => Fiber.runIn(supervisor.fork("request", answer), this.scope),
      (request) => telemetry.measure(request, owner.record.kind !== "transport")
    )
  }

  get principal(): string | undefined {
    return this.owner.record.value.principal
  }

  get isIdle(): boolean {
    return this.uses === 0
  }

  /** What to tell a client whose request finds the session closed. */
  get closedError(): HostError | undefined {
    if (this.state._tag !== "Closed") return undefined
    const { reason } = this.state
    if (reason === "shutdown" || reason === "capacity") return hostError(reason)
    // A shared session that was idle here has only lost its place: it may be in use on another replica.
    return hostError(reason === "idle" && this.owner.record.isShared ? "capacity" : "gone")
  }

  get backend(): Effect.Effect<Backend, HostError> {
    const { state } = this
    if (state._tag === "Open" && state.backend) return Effect.succeed(state.backend)
    return Effect.fail(this.closedError ?? hostError("gone"))
  }

  markOpen(backend: Backend | undefined, resumed: boolean): void {
    if (this.state._tag !== "Opening") return
    this.state = { _tag: "Open", backend }
    this.telemetry.opened(this.owner.record, resumed)
  }

  /** Until the matching `endUse`, the session is not idle, here or in the store. */
  beginUse(): void {
    this.giveBack ??= this.place.borrow()
    if (this.uses++ === 0) this.owner.heartbeat?.setBusy(true)
  }

  endUse(): void {
    if (--this.uses > 0) return
    const { giveBack } = this
    this.giveBack = undefined
    this.owner.heartbeat?.setBusy(false)
    giveBack?.()
  }

  /**
   * Runs a handler on the session's conversation. `cancellation` or the session's close aborts it, and this then still
   * waits for it to settle. So run it in a fiber that only the host's teardown interrupts.
   */
  runHandler<A, E>(handler: Handler<A, E>, cancellation?: AbortSignal): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      if (this.state._tag === "Closed") return fail(this.state.reason === "shutdown" ? "shutdown" : "gone")
      if (cancellation?.aborted) return fail("cancelled")
      const controller = new AbortController()
      const cancel = (): void => controller.abort(hostError("cancelled"))
      cancellation?.addEventListener("abort", cancel)
      // If the session's scope closes this one, its exit is a failure that says why.
      const scope = Scope.forkUnsafe(this.scope)
      const abortOnClose = Scope.addFinalizerExit(scope, (exit) =>
        Exit.isSuccess(exit) ? Effect.void : Effect.sync(() => controller.abort(Cause.squash(exit.cause)))
      )
      this.beginUse()
      return Effect.onExit(Effect.andThen(abortOnClose, this.owner.use(handler, controller)), () => {
        cancellation?.removeEventListener("abort", cancel)
        this.endUse()
        return Scope.close(scope, Exit.void)
      })
    })
  }

  /** Ends the session on every replica, and closes it here, without waiting for the store. */
  abandon(): void {
    if (this.state._tag !== "Closed") this.owner.endEventually(() => this.close("closed"))
  }

  /** Answers the requests in flight, and aborts the handlers. The conversation stays until they have settled. */
  close(reason: CloseReason): void {
    const { _tag: before } = this.state
    if (before === "Closed") return
    this.state = { _tag: "Closed", reason }
    this.place.vacate(reason)
    if (before === "Open") this.telemetry.closed(this.owner.record, reason)
    this.requests.cutOff(reason)
    const why = Exit.fail(hostError(reason === "shutdown" ? "shutdown" : "gone"))
    this.supervisor.fork("session close", Scope.close(this.scope, why))
    this.owner.close()
  }
}
