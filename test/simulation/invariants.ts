/** What must be true after every run. Each invariant yields what breaks it. */
import { SECRET, STRANGER } from "./accounts.ts"
import type { Activity, Call, History, Request, Span } from "./history.ts"
import type { Scenario } from "./scenario.ts"

type Invariant = (history: History, scenario: Scenario) => Iterable<string>

/** The failures that leave it open whether the tool ran. Every other one says that it did not. */
const MAY_HAVE_RUN = ["ToolError", "InvalidResult", "OutcomeUnknown"]
/** Clocks round. */
const TOLERANCE = 1
/** More than a few operations of a healthy store take. */
const STORE_LATENCY = 100

const runsOf = ({ runs }: History, { token }: Call): number => runs.filter((run) => run.token === token).length

const overlap = (a: Span, b: Span): boolean =>
  a.from.step < (b.to?.step ?? Infinity) && b.from.step < (a.to?.step ?? Infinity)

const groupBy = <A>(items: Iterable<A>, keyOf: (item: A) => string | undefined): Map<string, Array<A>> => {
  const groups = new Map<string, Array<A>>()
  for (const item of items) {
    const key = keyOf(item)
    if (key !== undefined) groups.set(key, [...(groups.get(key) ?? []), item])
  }
  return groups
}

/**
 * The earliest time at which a conversation may expire after this use. No use starts until the store has heard of its
 * call. After that the store hears of it three times in each time to live, for as long as the host gets through.
 */
const expiryAfter = (use: Activity, call: Call, { durable, host: { idleTimeToLive } }: Scenario): number => {
  if (!durable) return use.to!.time + idleTimeToLive
  const troubles = use.host.troubles.filter(({ to }) => (to?.time ?? Infinity) >= call.from.time)
  const inTouchUntil = Math.min(use.to!.time, ...troubles.map(({ from }) => from.time))
  return Math.max(call.from.time + idleTimeToLive, inTouchUntil + (2 / 3) * idleTimeToLive - STORE_LATENCY)
}

const invariants = {
  *"no tool that is not idempotent ran twice"(history) {
    for (const [job, calls] of groupBy(history.calls.values(), (call) => (call.idempotent ? undefined : call.job))) {
      const runs = calls.reduce((sum, call) => sum + runsOf(history, call), 0)
      if (runs > 1) yield `${job} ran ${runs} times`
    }
  },

  *"whatever said it did not run did not"(history) {
    for (const call of history.calls.values()) {
      const { outcome, token } = call
      if (typeof outcome !== "object" || MAY_HAVE_RUN.includes(outcome._tag) || runsOf(history, call) === 0) continue
      yield `${token} ran, and failed with ${outcome._tag}: ${outcome.message}`
    }
    for (const { calls, completedCalls } of history.leaseLosses) {
      const ran = calls.filter((call) => !call.idempotent && runsOf(history, call) > 0).map(({ token }) => token)
      if (ran.length > completedCalls) yield `a lease counted ${completedCalls} completed calls, but ${ran} ran`
    }
  },

  *"nobody got another's session or result"(history) {
    const { calls, runs, requests, conversations } = history
    for (const call of calls.values()) {
      const foreign = call.heard.find((token) => token !== call.token)
      if (call.heard.some((token) => token !== call.token)) yield `${call.token} heard the answer to ${foreign}`
      if (call.outcome === "ok" && runsOf(history, call) === 0) yield `${call.token} got a result, but never ran`
    }
    for (const { token, principal } of runs) {
      if (principal !== calls.get(token)!.user) yield `${token} of ${calls.get(token)!.user} ran as ${principal}`
    }
    for (const { name, uses } of conversations.values()) {
      const users = new Set(uses.map(({ token }) => calls.get(token)!.who))
      if (users.size > 1) yield `conversation ${name} served ${[...users].join(" and ")}`
    }
    const owners = new Map(requests.map(({ grantedSessionId, who }) => [grantedSessionId, who]))
    for (const { method, token, headerToken, who, user, sessionId, status = Infinity } of requests) {
      const call = calls.get(token ?? "")
      if (call && (headerToken !== token || who !== call.who || user !== call.user)) {
        yield `${token} of ${call.who} was sent with the headers of ${headerToken}, ${who} and ${user}`
      }
      // Stored sessions are ended at logout with any of their principal's headers.
      if (!sessionId || owners.get(sessionId) === who || (method === "DELETE" && who !== STRANGER)) continue
      if (who !== STRANGER || status < 300) yield `${method} of ${who} used ${owners.get(sessionId)}'s ${sessionId}`
    }
  },

  *"nothing crossed a hub's servers"({ calls, requests, listed }) {
    const nameOf = (entry: string | undefined): string | undefined => entry?.replace(/ \d+$/, "")
    const openedFor = new Map(requests.map(({ grantedSessionId, entry }) => [grantedSessionId, entry]))
    for (const { method, token, who, entry, owner, sessionId } of requests) {
      if (!entry) continue
      const meant = calls.get(token ?? "")?.entry ?? nameOf(entry)
      if (nameOf(entry) !== meant) yield `${token} for ${meant} was sent to ${entry}`
      if (owner && owner !== (entry.startsWith("own") ? "user" : "operator"))
        yield `${entry} got the ${owner}'s headers`
      if (!sessionId || who === STRANGER || openedFor.get(sessionId) === entry) continue
      yield `${method} for ${entry} used a session of ${openedFor.get(sessionId)}`
    }
    for (const { expected, title } of listed)
      if (nameOf(title) !== expected) yield `${expected} got the list of ${title}`
  },

  *"capacity held"({ peaks }) {
    for (const [name, { level, limit }] of peaks) if (level > limit) yield `${level} ${name}, where ${limit} may be`
  },

  *"every call ended"({ waits, stuck }) {
    if (stuck) yield `the run is stuck: ${stuck}`
    for (const { name, from, to, limit } of waits) {
      if (!to) yield `${name} never ended`
      else if (to.time - from.time > limit + TOLERANCE) yield `${name} took ${to.time - from.time} ms of ${limit}`
    }
  },

  *"everything opened was closed once"({ resources, requests, timersLeft, stuck }, scenario) {
    if (stuck) return
    for (const { kind, name, owner, closes } of resources) {
      if (kind !== "value" && closes !== 1) yield `${name} of ${owner.name} was closed ${closes} times`
    }
    for (const { method, pool, to, from } of requests) {
      if (!to) yield `the socket that ${pool.name} opened at ${from.time} ms for ${method} is still open`
    }
    if (timersLeft > 0) yield `${timersLeft} timers are still set after shutdown`
    if (scenario.pool.retain !== 0) return
    const bySession = groupBy(requests, ({ who, grantedSessionId, sessionId }) =>
      who === STRANGER ? undefined : (grantedSessionId ?? sessionId)
    )
    for (const [sessionId, all] of bySession) {
      // A DELETE whose token is refused is sent again with another.
      const deletes = all.filter(({ method }) => method === "DELETE")
      if (deletes.filter(({ status }) => status !== 401).length > 1) yield `${sessionId} was ended more than once`
      if (deletes.length === 0 && !all.some(({ status }) => status === 404)) yield `${sessionId} was never ended`
    }
  },

  *"every opened value is closed once"({ conversations, stuck }) {
    if (stuck) return
    for (const { name, values } of conversations.values()) {
      for (const { name: value, closes } of values) {
        if (closes !== 1) yield `${value} of ${name} was closed ${closes} times`
      }
    }
  },

  *"a value outlives its handlers, and closes before its host deletes"({ conversations }, { opens }) {
    if (!opens) return
    for (const { name, values, uses, deletes } of conversations.values()) {
      for (const { token, host, value, lostValue } of uses) {
        if (!values.some((own) => own === value && own.owner === host)) yield `${token} had no value of ${name}`
        if (lostValue) yield `the value of ${name} was closed under ${token}`
      }
      for (const { host, hadValue } of deletes) if (hadValue) yield `${host.name} deleted ${name} with its value open`
    }
  },

  *"no orphan is left"({ conversations, leftovers, stuck }, { durable }) {
    if (stuck) return
    yield* leftovers
    const orphans = [...conversations.values()].filter(
      ({ creates, deletes }) =>
        creates[0] && !deletes.some(({ succeeded, from }) => succeeded && from.step > creates[0]!.from.step)
    )
    for (const left of groupBy(orphans, ({ creates }) => creates[0]!.host.name).values()) {
      const { name, state, logs } = left[0]!.creates[0]!.host
      // Without a durable store a crash loses track of them, and a shutdown may if it says how many.
      const [, waiting = 0, inUse = 0] =
        logs
          .map(({ text }) => text)
          .join()
          .match(/with (\d+) .* and (\d+) still/) ?? []
      if (!durable && (state === "crashed" || left.length <= Number(waiting) + Number(inUse))) continue
      yield `${left.map(({ name }) => name)} of ${name} never got deleted`
    }
  },

  *"a conversation is created once, used, and only then deleted"({ conversations }) {
    for (const { name, creates, uses, deletes } of conversations.values()) {
      if (creates.length > 1) yield `${name} was created ${creates.length} times`
      for (const use of uses) {
        if (use.from.step < (creates[0]?.to?.step ?? Infinity)) yield `${use.token} used ${name} before it was created`
      }
      for (const work of [...creates, ...uses]) {
        const early = deletes.find(({ from }) => from.step < (work.to?.step ?? Infinity))
        if (!early) continue
        yield `${early.host.name} deleted ${name} at ${early.from.time} ms, and ${work.host.name} used it until ${work.to?.time}`
      }
    }
  },

  *"no turn starts on a deleted conversation"({ conversations }) {
    for (const { name, uses, deletes } of conversations.values()) {
      for (const { token, from } of uses) {
        if (deletes[0] && deletes[0].from.step < from.step) yield `${token} began in ${name} after its delete`
      }
    }
  },

  *"turns of one conversation never overlap"({ conversations }, { app }) {
    if (app === "tools") return
    for (const { name, uses } of conversations.values()) {
      for (const [index, a] of uses.entries()) {
        const b = uses.slice(index + 1).find((b) => overlap(a, b))
        if (b) yield `the turns ${a.token} and ${b.token} ran in ${name} at once`
      }
    }
  },

  *"a host that is new to the store, or back at it, lets others report first"({ claims, absences }, scenario) {
    const { holdTimeToLive } = scenario.host.reaper
    for (const { host, time } of claims) {
      const long = absences.filter(
        ({ from, until, only = host }) => only === host && from < time && until - from > holdTimeToLive
      )
      const since = Math.max(host.startedAt, ...long.map(({ until }) => until))
      if (time < since + holdTimeToLive) yield `${host.name} claimed at ${time} ms, with the store since ${since} ms`
    }
  },

  *"a conversation is kept until it is orphaned"({ conversations, requests, calls }, scenario) {
    const { app, durable } = scenario
    for (const { name, uses, deletes } of conversations.values()) {
      const [deleted] = deletes
      const last = uses.at(-1)
      if (!deleted || !last || (deleted.duringShutdown && !durable)) continue
      if (app !== "multiTurn") {
        const sessions = requests.filter(({ token }) => token === last.token).map(({ sessionId }) => sessionId)
        const ends = ({ method, sessionId, from, who }: Request): boolean =>
          method === "DELETE" && who !== STRANGER && sessions.includes(sessionId) && from.step < deleted.from.step
        if (sessions.includes(undefined) || requests.some(ends)) continue
      }
      const due = expiryAfter(last, calls.get(last.token)!, scenario)
      if (deleted.from.time + TOLERANCE < due) yield `${name} was deleted at ${deleted.from.time} ms, before ${due} ms`
    }
  },

  *"a closed session is not used again"({ closings, requests, calls }) {
    for (const { pool, who, from, to } of closings) {
      const sent = requests.filter((request) => request.pool === pool && request.token && who.includes(request.who!))
      const closed = new Set(sent.filter((request) => request.from.step < from.step).map(({ sessionId }) => sessionId))
      for (const { token, sessionId } of sent) {
        const call = calls.get(token!)!
        if (!sessionId || !closed.has(sessionId) || call.leased || call.from.step < to.step) continue
        yield `${token} was sent on ${sessionId}, which ${pool.name} had closed at ${to.time} ms`
      }
    }
  },

  "the pools recover": ({ unrecovered }) => unrecovered,

  *"nothing died, and no secret was shown"({ defects, processes, calls, requests }) {
    yield* defects
    const logs = processes.flatMap(({ logs }) => logs)
    for (const { level, text } of logs) if (level === "Error" && !text.includes("failed on purpose")) yield text
    const secrets = [SECRET, ...requests.flatMap(({ grantedSessionId }) => grantedSessionId ?? [])]
    const errors = [...calls.values()].flatMap(({ outcome }) => (typeof outcome === "object" ? outcome.message : []))
    for (const text of [...logs.map(({ text }) => text), ...errors]) {
      if (secrets.some((secret) => text.includes(secret))) yield `a secret is in: ${text}`
    }
  }
} satisfies Record<string, Invariant>

export type InvariantName = keyof typeof invariants

export interface Violation {
  readonly invariant: InvariantName
  readonly detail: string
}

export const check = (history: History, scenario: Scenario): ReadonlyArray<Violation> =>
  Object.entries<Invariant>(invariants).flatMap(([invariant, breaches]) =>
    [...breaches(history, scenario)].map((detail) => ({ invariant: invariant as InvariantName, detail }))
  )
