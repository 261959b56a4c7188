/** Safeguards in `src`, the edit that removes each, and the invariant that must then break. */
import type { InvariantName } from "./invariants.ts"
import type { GatewayFault, Scenario, Upset } from "./scenario.ts"

export interface Safeguard<Invariant = InvariantName, S = Scenario> {
  readonly name: string
  readonly file: string
  /** Must occur exactly once in the file. */
  readonly text: string
  readonly without: string
  readonly breaks: Invariant
  /** Which scenarios put it to the test, so that no time goes into the others. Default: all. */
  readonly needs?: (scenario: S) => boolean
  /** A seed that is known to catch it, where a search is long. If it no longer does, the search follows. */
  readonly firstSeed?: number
}

/** Any replica may get any request of a session. */
const isRoundRobin = ({ durable, replicas, affinity, host }: Scenario): boolean =>
  durable && replicas > 1 && !affinity && !host.stateless

const hasRivalTurns = (scenario: Scenario): boolean =>
  isRoundRobin(scenario) && scenario.app === "multiTurn" && scenario.identities <= scenario.callers

const meets = ({ faults: { upsets, upsetCount } }: Scenario, upset: Upset): boolean =>
  upsets.includes(upset) && upsetCount >= upsets.length

/** A stall or a partition may outlast both a hold and its conversation. */
const lapsesSoon = ({ host, leadIn }: Scenario): boolean =>
  leadIn > 0 && host.idleTimeToLive < 5000 && host.reaper.holdTimeToLive < 7000

/** The gateway bends only the calls of a session. */
const oftenMeets = ({ faults, host, endpoint }: Scenario, fault: GatewayFault): boolean =>
  faults.gateway.includes(fault) && faults.networkRate > 0.1 && !host.stateless && endpoint.protocol === "legacy"

/** Nothing but its faults ends a session before the pools are tried again. */
const keepsSessions = ({ pool, host, identities }: Scenario): boolean =>
  pool.pooling &&
  pool.idleTimeToLive > 10_000 &&
  host.idleTimeToLive > 10_000 &&
  !pool.maxLifetime &&
  pool.capacity >= identities

export const SAFEGUARDS: ReadonlyArray<Safeguard> = [
  {
    name: "pool: only a safe call is repeated after an unknown outcome",
    file: "client/internal/call/decision.ts",
    text: "facts.isRepeatable &&",
    without: "",
    breaks: "no tool that is not idempotent ran twice"
  },
  {
    name: "pool: a call that times out in flight may have run",
    file: "client/internal/call/decision.ts",
    text: 'wasTaken ? "abandoned" : "no"',
    without: '"no"',
    breaks: "whatever said it did not run did not"
  },
  {
    name: "pool: a workflow is not repeated once an unsafe call in it may have run",
    file: "client/Retry.ts",
    text: "tally.count > 0",
    without: "false",
    breaks: "no tool that is not idempotent ran twice",
    firstSeed: 112
  },
  {
    name: "pool: onFreshSession counts the calls of every session in its scope",
    file: "client/Retry.ts",
    text: " && isScopeClean(error)",
    without: "",
    breaks: "no tool that is not idempotent ran twice",
    firstSeed: 13
  },
  {
    name: "pool: the conversation is part of a session's key",
    file: "client/internal/auth/identity.ts",
    text: "[principal, conversation, sessionId, keyed]",
    without: "[principal, null, sessionId, keyed]",
    breaks: "nobody got another's session or result"
  },
  {
    name: "pool: a session that is closing still counts against capacity",
    file: "core/internal/limits/places.ts",
    text: "this.taken < this.capacity",
    without: "this.taken - this.closing.size < this.capacity",
    breaks: "capacity held"
  },
  {
    name: "pool: ending a session has a time limit",
    file: "client/internal/lifecycle/close.ts",
    text: "Effect.timeoutOption(close(connection), END_TIMEOUT)",
    without: "close(connection)",
    breaks: "every call ended"
  },
  {
    name: "pool: a cancelled request frees its socket",
    file: "client/internal/connection/pendingRequest.ts",
    text: "this.abandon?.()",
    without: "",
    breaks: "everything opened was closed once"
  },
  {
    name: "pool: a request that was written to a stale socket may have run",
    file: "transport/internal/http/exchange.ts",
    text: "= this.sent ?",
    without: "= this.status ?",
    breaks: "no tool that is not idempotent ran twice"
  },
  {
    name: "pool: the refusal of a resume is no refusal of its call",
    file: "transport/internal/http/replyReader.ts",
    text: "this.fail(NOT_RESUMED)",
    without: "this.fail(fault ?? NOT_RESUMED)",
    breaks: "no tool that is not idempotent ran twice",
    needs: (scenario) => oftenMeets(scenario, "resume refused"),
    firstSeed: 4574
  },
  {
    name: "pool: a call whose resumes are refused until it times out may have run",
    file: "transport/internal/http/replyReader.ts",
    text: "outgoing.setback = NOT_RESUMED",
    without: "outgoing.setback = fault",
    breaks: "no tool that is not idempotent ran twice",
    needs: (scenario) => oftenMeets(scenario, "resume refused"),
    firstSeed: 494
  },
  {
    name: "pool: a call that stops waiting on the GET stream may have run",
    file: "client/internal/connection/pendingRequest.ts",
    text: 'this.setback ?? { _tag: "Cut",',
    without: '{ _tag: "Unsent",',
    breaks: "no tool that is not idempotent ran twice",
    firstSeed: 17
  },
  {
    name: "pool: a result on the GET stream goes to the call that it names",
    file: "client/internal/connection/requestsInFlight.ts",
    text: "this.pending.get(idKey(reply.id))",
    without: "this.all[0]",
    breaks: "nobody got another's session or result",
    firstSeed: 88
  },
  {
    name: "pool: a session that cuts every reply is replaced",
    file: "client/internal/connection/cutWatch.ts",
    text: "this.connection.markBroken()",
    without: "void 0",
    breaks: "the pools recover",
    needs: (scenario) => scenario.probes && keepsSessions(scenario) && oftenMeets(scenario, "session cuts replies"),
    firstSeed: 17331
  },
  {
    name: "hub: a user's entry gets none of the operator's callbacks",
    file: "hub/internal/poolSettings.ts",
    text: "hub.callbacks[owner]",
    without: "hub.callbacks.operator",
    breaks: "nothing crossed a hub's servers",
    needs: ({ reloads }) => reloads !== undefined
  },
  {
    name: "hub: entries share a pool only if their content is the same",
    file: "hub/internal/server.ts",
    text: "[owner, name, address,",
    without: "[owner, name,",
    breaks: "nothing crossed a hub's servers",
    needs: ({ reloads }) => reloads !== undefined
  },
  {
    name: "host: a session answers to its owner only",
    file: "server/internal/session/registry.ts",
    text: " && session.principal === principal",
    without: "",
    breaks: "nobody got another's session or result"
  },
  {
    name: "host: turns take a lock across replicas",
    file: "server/internal/conversation/owner.ts",
    text: 'isTurn ? "turn" : undefined',
    without: "undefined",
    breaks: "turns of one conversation never overlap",
    needs: hasRivalTurns
  },
  {
    name: "host: a turn whose lock could not be written does not run",
    file: "server/internal/records/holds.ts",
    text: "Effect.retry(reported(holdSpace, tryTake(use)), { times: 1 })",
    without: 'Effect.orElseSucceed(tryTake(use), () => Option.some(""))',
    breaks: "turns of one conversation never overlap",
    needs: (scenario) => hasRivalTurns(scenario) && scenario.faults.storeRate > 0.1
  },
  {
    name: "host: a handler starts only once its record is confirmed to be alive",
    file: "server/internal/records/custody.ts",
    text: "keep(hold, twice(confirm))",
    without: "keep(hold, Effect.void)",
    breaks: "no turn starts on a deleted conversation",
    needs: isRoundRobin
  },
  {
    name: "host: a handler is aborted when the term of its hold ends",
    file: "server/internal/conversation/owner.ts",
    text: "undefined, signal, onLapse }",
    without: "undefined, signal, onLapse: () => {} }",
    breaks: "a conversation is created once, used, and only then deleted",
    needs: (scenario) => isRoundRobin(scenario) && meets(scenario, "store partition") && lapsesSoon(scenario),
    firstSeed: 32588
  },
  {
    name: "host: a replica that wakes from a stall starts nothing under a hold that has lapsed",
    file: "server/internal/records/custody.ts",
    text: 'now() < term.endsAt ? Effect.void : fail("store")',
    without: "Effect.void",
    breaks: "no turn starts on a deleted conversation",
    needs: (scenario) => isRoundRobin(scenario) && meets(scenario, "host stall") && lapsesSoon(scenario),
    firstSeed: 16477
  },
  {
    name: "host: a replica that has just started claims nothing",
    file: "server/internal/records/custody.ts",
    text: "Effect.map(contact.probe, doubtLeft)",
    without: "Effect.as(contact.probe, 0)",
    breaks: "a host that is new to the store, or back at it, lets others report first",
    needs: ({ durable, leadIn }) => durable && leadIn === 0
  },
  {
    name: "host: a long silence counts as a break in the contact with the store",
    file: "server/internal/records/contact.ts",
    text: "if (steadySince === undefined || now() - lastWriteAt > maxSilence)",
    without: "if (steadySince === undefined)",
    breaks: "a host that is new to the store, or back at it, lets others report first",
    needs: (scenario) => scenario.durable && meets(scenario, "host stall")
  },
  {
    name: "host: a conversation that another replica holds is not deleted",
    file: "server/internal/records/custody.ts",
    text: "holds.isHeld(key)",
    without: "Effect.succeed(false)",
    breaks: "a conversation is created once, used, and only then deleted",
    needs: isRoundRobin,
    firstSeed: 130
  },
  {
    name: "host: a value whose open fails is closed",
    file: "server/internal/conversation/value.ts",
    text: "yield* release(scope, Exit.failCause(cause))",
    without: "",
    breaks: "every opened value is closed once",
    needs: ({ opens, faults }) => opens && faults.callbackRate > 0.1
  },
  {
    name: "host: a value is closed only after its handlers",
    file: "server/internal/conversation/value.ts",
    text: " || handlers > 0",
    without: "",
    breaks: "a value outlives its handlers, and closes before its host deletes",
    needs: ({ opens }) => opens
  },
  {
    name: "host: no conversation is deleted to make room",
    file: "server/internal/session/registry.ts",
    text: "evictable: ({ owner }) => owner.isEvictable",
    without: "evictable: () => true",
    breaks: "a conversation is kept until it is orphaned"
  },
  {
    name: "reaper: an orphan that is still in use waits",
    file: "core/internal/reaper/reaping.ts",
    text: "settings.inUse && (yield* settings.inUse(id))",
    without: "false",
    breaks: "a conversation is created once, used, and only then deleted",
    firstSeed: 130
  },
  {
    name: "reaper: a failed delete is tried again",
    file: "core/internal/reaper/reaping.ts",
    text: "later(orphan, delayAfter(++orphan.failures))",
    without: "drop(orphan)",
    breaks: "no orphan is left"
  },
  {
    name: "reaper: it sweeps up what other processes left",
    file: "core/internal/reaper/reaping.ts",
    text: "records.forEach(add)",
    without: "",
    breaks: "no orphan is left",
    needs: ({ durable }) => durable
  }
]
