/** What a batch must have met at least once, or its passing would prove little. */
import { GATEWAY_FAULTS, NETWORK_FAULTS, STORE_FAULTS, UPSETS } from "./scenario.ts"

export const QUICK_BATCH = 40

/** A quick batch meets these. */
export const COMMON: ReadonlyArray<string> = [
  ...NETWORK_FAULTS.map((fault) => `network ${fault}`),
  ...GATEWAY_FAULTS.map((fault) => `gateway ${fault}`),
  "a resume got a refusal",
  "a resume got its reply",
  ...UPSETS,
  "reload",
  "network 401",
  "host crashed",
  "pool crashed",
  "create fails",
  "delete fails",
  "value opened",
  "foreign session id",
  "elicitation answered",
  "call ok",
  "call interrupted",
  "call ToolError tool",
  "call OutcomeUnknown cut",
  "call OutcomeUnknown timeout",
  "call OutcomeUnknown server-error",
  "call Unavailable timeout",
  "call Unavailable overloaded",
  "call PoolExhausted capacity",
  "call PoolExhausted concurrency",
  "call PoolClosed shutdown",
  "close Success",
  "closeAll Success",
  "invalidate Success",
  "session resumed: stored",
  "session lost: forgotten",
  ...["idle", "capacity", "lifetime", "closed", "shutdown"].map((reason) => `session closed: ${reason}`)
]

/** From this many seeds on, the rare ones are required too. */
export const LARGE_BATCH = 500

export const RARE: ReadonlyArray<string> = [
  ...STORE_FAULTS.map((fault) => `store ${fault}`),
  "a GET stream carried a result",
  "a stale socket delivered",
  "a merged list had a tool",
  "a server's list had a tool",
  "session lost: disconnected",
  "create is slow",
  "open fails",
  "open is slow",
  "delete is slow",
  "foreign conversation id",
  "workflow repeated",
  "scope repeated",
  "lease repeated",
  "call OutcomeUnknown closed",
  "call OutcomeUnknown unfinished",
  "call SessionTerminated forgotten",
  "call SessionTerminated attached",
  "call Unavailable rate-limited",
  "call Unavailable store",
  "call HookError headers",
  "call HookError onOpen",
  "call HookError onUnauthorized",
  "call PoolClosed closed",
  "session closed: invalidated",
  "session closed: released"
]
