/** The users of the pools: they call, lease, close, lose patience, and try ids that are not theirs. */
import { Cause, Effect, Exit, Option, Schedule } from "effect"
import { Retry, type Session, type SessionError } from "mcp-sessions"
import { CALL_HEADER, PERSONAS, type Persona, stranger } from "./accounts.ts"
import { TOOL } from "./app.ts"
import type { Dice } from "./dice.ts"
import type { Member } from "./fleet.ts"
import type { Behaviour, Call } from "./history.ts"
import type { Client } from "./hubs.ts"
import type { Pools } from "./pools.ts"
import type { World } from "./world.ts"

/** A lease's failed call waits this long to learn whether its siblings ran. */
const SIBLING_WAIT = 1000
/** A drain, a slow provider, several store timeouts and the end of the session. */
const CLOSE_LIMIT = 40_000
/** For how long a hub starts new tries of a list, in every scenario. */
const LIST_RETRIES = 60_000
/** A full host has room again only when its conversations have been idle for long enough. */
const RECOVERY = Schedule.spaced(3000).pipe(Schedule.upTo({ duration: 90_000 }))

interface Turn {
  readonly pool: Member<Client>
  readonly persona: Persona
}

/** What is settled about a call. The dice decide the rest. */
interface Plan {
  readonly job?: string
  readonly leased?: boolean
  readonly idempotent?: boolean
  readonly behaviour?: Behaviour
  readonly conversationId?: string | undefined
  /** With `multiTurn`: it does not go on in its persona's conversation. */
  readonly startsAnew?: boolean
  readonly onStart?: (call: Call) => void
}

const QUICK: Behaviour = {
  millis: 0,
  reportsProgress: false,
  ignoresAbort: false,
  fails: false,
  usesConversation: true,
  elicits: false
}

const behaviourOf = (dice: Dice): Behaviour => ({
  millis: dice.pick([0, 0, 0, 10, 50, 300, 300, 1000, 3000, 8000]),
  reportsProgress: dice.chance(0.5),
  ignoresAbort: dice.chance(0.25),
  fails: dice.chance(0.05),
  usesConversation: dice.chance(0.7),
  elicits: dice.chance(0.25)
})

const labelOf = (outcome: NonNullable<Call["outcome"]>): string =>
  typeof outcome === "string" ? outcome : `${outcome._tag} ${outcome.reason}`

/** A workflow may well go on after a step has failed. */
const carryOn = <R>(step: Effect.Effect<unknown, SessionError, R>) =>
  Effect.catchIf(
    step,
    ({ _tag }) => _tag !== "SessionTerminated",
    () => Effect.void
  )

export class Callers {
  private readonly world: World
  private readonly pools: Pools
  /** With `multiTurn`: the conversation that each persona is in. */
  private readonly conversationIds = new Map<string, string>()

  constructor(world: World, pools: Pools) {
    this.world = world
    this.pools = pools
  }

  /** One caller, for as long as the storm lasts. */
  readonly run: Effect.Effect<void> = Effect.gen({ self: this }, function* () {
    const { dice, scenario } = this.world
    while (true) {
      yield* Effect.sleep(dice.pick([10, 50, 300, 1000, 1000, 3000]))
      if (!this.world.isStormy) return
      const turn = { pool: dice.pick(this.pools.members), persona: dice.pick(PERSONAS.slice(0, scenario.identities)) }
      yield* Effect.exit(this.impatiently(this.act(turn)))
    }
  })

  /** After the storm: nothing is still borrowed or waiting, and a call gets through again. */
  probe(pool: Member<Client>): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { dice, scenario, history } = this.world
      // A hub's late list is tried again after its caller has left, and the last try has its pool's time limit.
      const lateLists = Schedule.spaced(500).pipe(
        Schedule.upTo({ duration: LIST_RETRIES + scenario.pool.totalTimeout })
      )
      const { busy, waiting } = yield* pool.service.reload
        ? Effect.repeat(pool.service.stats, {
            schedule: Schedule.passthrough(lateLists),
            until: (now) => now.busy + now.waiting === 0
          })
        : pool.service.stats
      if (busy + waiting > 0) history.unrecovered.push(`${pool.process.name} has ${busy} busy and ${waiting} waiting`)
      // Replicas that share nothing, behind a gateway without affinity, do not work on the best of days.
      if (!scenario.durable && !scenario.affinity && scenario.replicas > 1) return
      const persona = dice.pick(PERSONAS.slice(0, scenario.identities))
      yield* this.call({ pool, persona }, pool.service.session(persona.identity), {
        behaviour: QUICK,
        startsAnew: true
      }).pipe(
        Effect.retry(RECOVERY),
        Effect.catch(({ message }) => Effect.sync(() => history.unrecovered.push(`${pool.process.name}: ${message}`)))
      )
    })
  }

  private act(turn: Turn): Effect.Effect<unknown, SessionError> {
    const { dice } = this.world
    const { service } = turn.pool
    const { identity } = turn.persona
    const session = service.session(identity)
    const roll = dice.next()
    // A hub keeps lists, so they are asked for more often.
    if (service.reload && roll < 0.15) return this.other(turn, "listTools", session.listTools())
    if (roll < 0.45) return this.call(turn, session)
    if (roll < 0.55) return this.acrossSessions(turn)
    if (roll < 0.67) return this.together([1, 2, 3].map(() => this.impatiently(this.call(turn, session))))
    if (roll < 0.8) return this.underOneLease(turn)
    if (roll < 0.85) return this.other(turn, "listTools", session.listTools())
    if (roll < 0.89) return this.closing(turn, "close", [turn.persona], service.close(identity))
    if (roll < 0.93) return this.closing(turn, "invalidate", [turn.persona], service.invalidate(identity))
    if (roll > 0.95) return this.trespass(turn)
    const principal = turn.persona.user
    const theirs = PERSONAS.filter(({ identity }) => identity.principal === principal)
    return this.closing(turn, "closeAll", theirs, service.closeAll({ principal }))
  }

  private closing(turn: Turn, name: string, whose: ReadonlyArray<Persona>, close: Effect.Effect<void, SessionError>) {
    const { world } = this
    const closing = { pool: turn.pool.process, who: whose.map(({ label }) => label), from: world.moment() }
    return Effect.map(this.other(turn, name, close), () =>
      world.history.closings.push({ ...closing, to: world.moment() })
    )
  }

  private impatiently(effect: Effect.Effect<unknown, SessionError>): Effect.Effect<unknown, SessionError> {
    const { dice } = this.world
    if (!dice.chance(0.12)) return effect
    const patience = dice.pick([0, 10, 20, 50, 300, 1500])
    const turns = Effect.replicateEffect(Effect.yieldNow, dice.between(0, 6))
    return Effect.raceFirst(effect, Effect.andThen(Effect.sleep(patience), turns))
  }

  /** All run to their end, and then the first failure counts. */
  private together(effects: ReadonlyArray<Effect.Effect<unknown, SessionError>>): Effect.Effect<unknown, SessionError> {
    return Effect.flatMap(
      Effect.forEach(effects, Effect.exit, { concurrency: "unbounded" }),
      (exits) => exits.find(Exit.isFailure) ?? Effect.void
    )
  }

  private other({ pool, persona }: Turn, name: string, effect: Effect.Effect<unknown, SessionError>) {
    const { world } = this
    const label = `${name} of ${persona.label} in ${pool.process.name}`
    world.note(`${label} begins`)
    return Effect.onExit(world.within(label, CLOSE_LIMIT, effect), (exit) =>
      Effect.sync(() => world.note(`${label} ends: ${exit._tag}`, `${name} ${exit._tag}`))
    )
  }

  /** A workflow whose steps each have a lease or a handle of their own, so that no lease knows all that has run. */
  private acrossSessions({ pool }: Turn): Effect.Effect<unknown, SessionError> {
    const { world } = this
    const { dice, scenario } = world
    const steps = Array.from({ length: dice.between(2, 3) }, () => {
      const persona = dice.pick(PERSONAS.slice(0, scenario.identities))
      const plan = { job: world.name("job"), idempotent: dice.chance(0.3), leased: dice.chance(0.8) }
      const session = plan.leased
        ? world.within(`the lease for ${plan.job}`, scenario.pool.totalTimeout, pool.service.lease(persona.identity))
        : Effect.succeed(pool.service.session(persona.identity))
      const pause = dice.pick([0, 300, 1000, 3000])
      return Effect.map(session, (session) => carryOn(Effect.delay(this.call({ pool, persona }, session, plan), pause)))
    })
    const concurrency = dice.chance(0.3) ? "unbounded" : 1
    const isWorkflow = dice.chance(0.5)
    let rounds = 0
    const round = Effect.suspend(() => {
      if (rounds++ > 0) world.note("the steps run again", isWorkflow ? "workflow repeated" : "scope repeated")
      // The leases are taken first, so that a session can be lost between two steps.
      return Effect.flatMap(Effect.all(steps), (calls) => Effect.all(calls, { concurrency }))
    })
    return isWorkflow ? Retry.workflow(round) : Effect.retry(Effect.scoped(round), Retry.onFreshSession)
  }

  /** Steps under one lease, run again by `onFreshSession`. */
  private underOneLease(turn: Turn): Effect.Effect<unknown, SessionError> {
    const { world } = this
    const { dice, history, scenario } = world
    const jobs = Array.from({ length: dice.between(2, 3) }, () => ({
      job: world.name("job"),
      idempotent: dice.chance(0.3)
    }))
    const parallel = dice.chance(0.3)
    let rounds = 0
    const round = Effect.gen({ self: this }, function* () {
      if (rounds++ > 0) world.note(`the workflow of ${jobs[0]!.job} runs again`, "lease repeated")
      const calls: Array<Call> = []
      const leased = turn.pool.service.lease(turn.persona.identity)
      const session = yield* world.within(`the lease for ${jobs[0]!.job}`, scenario.pool.totalTimeout, leased)
      const steps = jobs.map((job) =>
        this.call(turn, session, { ...job, leased: true, onStart: (call) => calls.push(call) }).pipe(
          Effect.tapErrorTag("SessionTerminated", ({ completedCalls }) =>
            Effect.sync(() => history.leaseLosses.push({ calls: [...calls], completedCalls }))
          ),
          carryOn
        )
      )
      yield* Effect.all(steps, { concurrency: parallel ? "unbounded" : 1 })
    })
    return Effect.retry(Effect.scoped(round), Retry.onFreshSession)
  }

  private trespass({ pool, persona: victim }: Turn): Effect.Effect<unknown, SessionError> {
    const { history } = this.world
    const conversationId = this.conversationIds.get(victim.label)
    const sessionId = conversationId
      ? undefined
      : history.requests.findLast(({ who, sessionId }) => who === victim.label && sessionId)?.sessionId
    if (!conversationId && !sessionId) return Effect.void
    this.world.seen.add(conversationId ? "foreign conversation id" : "foreign session id")
    const persona = stranger(sessionId)
    return this.call({ pool, persona }, pool.service.session(persona.identity), { conversationId })
  }

  private call({ pool, persona }: Turn, session: Session, plan: Plan = {}): Effect.Effect<unknown, SessionError> {
    const { world } = this
    const { dice, history, scenario } = world
    const begin = Effect.sync(() => {
      const token = world.name("call")
      const call: Call = {
        token,
        job: plan.job ?? token,
        pool: pool.process,
        who: persona.label,
        user: persona.user,
        leased: plan.leased ?? false,
        idempotent: plan.idempotent ?? dice.chance(0.25),
        behaviour: plan.behaviour ?? behaviourOf(dice),
        heard: [],
        from: world.moment()
      }
      history.calls.set(token, call)
      plan.onStart?.(call)
      const traits = [plan.job, call.idempotent && "idempotent", `${call.behaviour.millis} ms`].filter(Boolean)
      world.note(`${token} begins: ${persona.label} in ${pool.process.name}, ${traits.join(", ")}`)
      return call
    })
    const send = ({ token, idempotent, heard }: Call) => {
      const timeout = dice.pick([undefined, undefined, undefined, 50, 1000, 3000])
      const conversationId =
        plan.conversationId ??
        (!plan.startsAnew && dice.chance(0.8) ? this.conversationIds.get(persona.label) : undefined)
      const sent = session.callTool(
        TOOL,
        { request: token, conversationId },
        {
          timeout,
          idempotent,
          headers: { [CALL_HEADER]: token },
          handlers: {
            elicitation: ({ params }) => {
              heard.push(params.message)
              return Effect.delay(Effect.succeed({ action: "accept", content: { token } }), dice.pick([0, 50, 1000]))
            }
          },
          onProgress: dice.chance(0.5) ? ({ message }) => heard.push(String(message)) : undefined
        }
      )
      return world.within(token, (timeout ?? scenario.pool.totalTimeout) + (plan.leased ? SIBLING_WAIT : 0), sent)
    }
    return Effect.acquireUseRelease(begin, send, (call, exit) =>
      Effect.sync(() => {
        if (Exit.isSuccess(exit)) {
          const { content, structuredContent } = exit.value as any
          call.heard.push(content[0]?.text)
          if (structuredContent) this.conversationIds.set(persona.label, structuredContent.conversationId)
        }
        call.to = world.moment()
        call.outcome = Exit.isSuccess(exit)
          ? "ok"
          : Option.getOrElse(Cause.findErrorOption(exit.cause), () => "interrupted" as const)
        world.note(`${call.token} ends: ${labelOf(call.outcome)}`, `call ${labelOf(call.outcome)}`)
      })
    )
  }
}
