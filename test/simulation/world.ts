/** What the parts of one run share, and the means by which they record it. */
import { Cause, Effect, Logger } from "effect"
import { Dice } from "./dice.ts"
import { History, type Moment, type Process, type Resource, type Wait } from "./history.ts"
import { makeScenario, type Scenario, STORM } from "./scenario.ts"
import { Timeline } from "./timeline.ts"

const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/g

export class World {
  readonly dice: Dice
  readonly scenario: Scenario
  readonly timeline = new Timeline()
  readonly history = new History()
  readonly trace: Array<string> = []
  /** The kinds of fault and outcome that occurred. */
  readonly seen = new Set<string>()
  private readonly aliases = new Map<string, string>()
  private readonly serials = new Map<string, number>()
  private steps = 0

  constructor(seed: number) {
    this.dice = new Dice(seed)
    this.scenario = makeScenario(this.dice)
  }

  get isStormy(): boolean {
    return this.timeline.now >= 0 && this.timeline.now < STORM
  }

  moment(): Moment {
    return { time: this.timeline.now, step: ++this.steps }
  }

  /** `host1`, `host2` and so on. */
  name(prefix: string): string {
    const serial = (this.serials.get(prefix) ?? 0) + 1
    this.serials.set(prefix, serial)
    return `${prefix}${serial}`
  }

  /** The host's ids are truly random, so they are shown by order of appearance. */
  alias(text: string): string {
    return text.replace(UUID, (id) => {
      if (!this.aliases.has(id)) this.aliases.set(id, this.name("#"))
      return this.aliases.get(id)!
    })
  }

  note(text: string, kind?: string): void {
    this.trace.push(`${String(this.timeline.now).padStart(6)} ${this.alias(text)}`)
    if (kind) this.seen.add(kind)
  }

  /** One of `faults`, at this rate, while the storm lasts. */
  fault<const A>(rate: number, faults: ReadonlyArray<A>): A | undefined {
    return this.isStormy && faults.length > 0 && this.dice.chance(rate) ? this.dice.pick(faults) : undefined
  }

  spawn(kind: "host" | "pool"): Process {
    const process: Process = {
      name: this.name(kind),
      startedAt: this.timeline.now,
      state: "up",
      troubles: [],
      logs: []
    }
    this.history.processes.push(process)
    this.note(`${process.name} starts`)
    return process
  }

  loggerOf(process: Process) {
    return Logger.layer([
      Logger.make(({ logLevel: level, message, cause }) => {
        const text = [message].flat().join(" ")
        process.logs.push({ level, text: cause.reasons.length > 0 ? `${text} ${Cause.pretty(cause)}` : text })
        this.note(`${process.name} logs ${level}: ${text}`)
      })
    ])
  }

  opened(kind: Resource["kind"], owner: Process, name = this.name(`${kind} `)): Resource {
    const resource = { kind, name, owner, closes: 0 }
    this.history.resources.push(resource)
    return resource
  }

  /** Records that the effect must end within `limit`, and must not die. */
  within<A, E, R>(name: string, limit: number, effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.suspend(() => {
      const wait: Wait = { name, limit, from: this.moment() }
      this.history.waits.push(wait)
      return Effect.onExit(effect, (exit) =>
        Effect.sync(() => {
          wait.to = this.moment()
          if (exit._tag === "Failure" && Cause.hasDies(exit.cause)) {
            this.history.defects.push(`${name} died: ${Cause.pretty(exit.cause)}`)
          }
        })
      )
    })
  }
}
