import { Effect } from "effect"
import type { CloseReason } from "../../core/internal/lease/leases.ts"
import type { HostError } from "../HostError.ts"
import type { Tenant, Use } from "./state/tenant.ts"

/** A resident's place in the host. */
export interface Place {
  readonly borrow: <A, E>(effect: Effect.Effect<A, E>) => Effect.Effect<A, E | HostError>
  readonly vacate: (reason: CloseReason) => void
}

/** A tenant that has one of the host's places. `close` is the one way out, whatever the reason. */
export class Resident<A = unknown> {
  readonly tenant: Tenant
  /** What serves it. Set before its first call. */
  value!: A
  reason: CloseReason | undefined
  calls = 0
  /** Until its first call begins. */
  isNew = true
  /** Answers the callers in flight. */
  onClose: ((reason: CloseReason) => void) | undefined
  private readonly place: Place

  constructor(tenant: Tenant, place: Place) {
    this.tenant = tenant
    this.place = place
    tenant.onLost = () => this.close("lost")
  }

  /** Runs an effect as a call: the resident is not idle, here or in the store, until it ends. */
  busy<B, E>(effect: Effect.Effect<B, E>): Effect.Effect<B, E | HostError> {
    return this.place.borrow(this.counted(effect))
  }

  /** `busy`, for a caller who has borrowed the place already. */
  counted<B, E>(effect: Effect.Effect<B, E>): Effect.Effect<B, E> {
    const { heartbeat } = this.tenant
    const leave = Effect.sync(() => {
      this.calls--
      heartbeat?.leave()
    })
    return Effect.suspend(() => {
      this.calls++
      this.isNew = false
      heartbeat?.enter()
      return Effect.ensuring(effect, leave)
    })
  }

  use<B, E>(use: Use<B, E>): Effect.Effect<B, E | HostError> {
    return this.busy(this.tenant.use(use))
  }

  close(reason: CloseReason): void {
    if (this.reason) return
    this.reason = reason
    this.place.vacate(reason)
    this.onClose?.(reason)
    this.tenant.close(reason === "shutdown" ? "shutdown" : "gone")
  }
}
