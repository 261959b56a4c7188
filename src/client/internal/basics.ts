import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { Warn } from "../../core/internal/warnings.ts"
import type { Accounts } from "./auth/accounts.ts"
import type { Credentials } from "./auth/credentials.ts"
import type { Hooks } from "./hooks.ts"
import type { Settings } from "./settings.ts"

/** The named ones among the parts of a pool that know nothing of sessions or calls. */
export type Basics<Name extends keyof All> = Pick<All, Name>

interface All {
  readonly settings: Settings
  readonly supervisor: Supervisor
  readonly timers: Timers
  readonly warn: Warn
  readonly hooks: Hooks
  readonly accounts: Accounts
  readonly credentials: Credentials
}
