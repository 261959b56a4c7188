import { Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Credentials } from "../auth/credentials.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"

/** A server that refuses the new token too must not set off a refresh with each try. */
const MIN_REFRESH_INTERVAL = 10_000

/** Keeps one request's credentials current, for the GETs that resume its reply. */
export class HeaderRenewal {
  private readonly request: { headers: HeaderMap }
  private caller: ResolvedIdentity
  private isRunning = false
  private refreshedAt = -Infinity

  constructor(request: { headers: HeaderMap }, caller: ResolvedIdentity) {
    this.request = request
    this.caller = caller
  }

  renew(credentials: Credentials, refusal: SessionError, now: number): Effect.Effect<void> {
    if (this.isRunning) return Effect.void
    this.isRunning = true
    const mayRefresh = refusal._tag === "Unauthorized" && now - this.refreshedAt >= MIN_REFRESH_INTERVAL
    if (mayRefresh) this.refreshedAt = now
    return Effect.map(credentials.renew(this.caller, mayRefresh ? refusal : undefined), (caller) => {
      // Only what has changed, so that the call's own headers stay.
      const changed = Object.entries(caller.headers).filter(([name, value]) => value !== this.caller.headers[name])
      this.request.headers = { ...this.request.headers, ...Object.fromEntries(changed) }
      this.caller = caller
      this.isRunning = false
    })
  }
}
