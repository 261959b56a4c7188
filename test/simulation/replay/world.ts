/** What the parts of one run share, and what happened in it as seen from outside the library. */
import type { Session, SessionError } from "mcp-sessions"
import { Dice } from "../dice.ts"
import { Timeline } from "../timeline.ts"
import { makeScenario, type Scenario, STORM } from "./scenario.ts"

export interface Call {
  /** The tool's argument. It comes back in the result, the progress and the question. */
  readonly token: string
  readonly user: string
  readonly millis: number
  readonly steps: number
  readonly asks: boolean
  readonly isIdempotent: boolean
  /** Its caller starts a task, and collects it by its id. */
  readonly isStarted: boolean
  /** When its caller gives up. */
  readonly patience: number | undefined
  readonly heard: Array<string>
  /** One of its POSTs was delivered twice, and the pool was shown a status that spoke for one copy. */
  sawOneCopy: boolean
  /** Each end that its task was seen to have, and when it was first seen. */
  readonly endings: Map<string, number>
  /** Set once its caller has been given a task. */
  status?: Session.Task["status"]
  outcome?: "ok" | "interrupted" | SessionError
}

export interface Run {
  readonly token: string
  /** That of the request which started it. */
  readonly key: string | undefined
  readonly principal: string | undefined
  readonly host: { readonly isGone: boolean }
  readonly conversation: string
  readonly isTask: boolean
  end?: "finished" | "aborted"
  /** Absent if its host was gone by then. */
  endedAt?: number
}

export class World {
  readonly dice: Dice
  readonly scenario: Scenario
  readonly timeline = new Timeline()
  readonly calls = new Map<string, Call>()
  readonly runs: Array<Run> = []
  /** The keys of which a host has said that they did not run. */
  readonly unrun = new Set<string>()
  /** What a stranger learnt, by repeating what others sent. */
  readonly leaks: Array<string> = []
  /** Runs that began beside another turn of their conversation. */
  readonly overlaps: Array<string> = []
  /** Tasks whose tool began with no live record. */
  readonly unrecorded: Array<string> = []
  /** The tasks that hosts have handed out, and the records that a store has acknowledged while they were alive. */
  readonly taskIds = new Set<string>()
  taskRecords = 0
  /** Tasks that ran on though their records could not be renewed. */
  readonly unrenewed: Array<string> = []
  /** Tasks of a crashed host that were not reported as ended in time. */
  readonly unnoticedDeaths: Array<string> = []
  readonly leftovers: Array<string> = []
  readonly defects: Array<string> = []
  readonly trace: Array<string> = []
  /** The kinds of fault and outcome that occurred. */
  readonly seen = new Set<string>()
  /** Deliveries and store operations that are still on their way. */
  inFlight = 0
  stuck: string | undefined

  constructor(seed: number) {
    this.dice = new Dice(seed)
    this.scenario = makeScenario(this.dice)
  }

  note(text: string, kind?: string): void {
    this.trace.push(`${String(this.timeline.now).padStart(6)} ${text}`)
    if (kind) this.seen.add(kind)
  }

  /** One of `faults`, at this rate, while the storm lasts. */
  fault<const A>(rate: number, faults: ReadonlyArray<A>): A | undefined {
    return this.timeline.now < STORM && faults.length > 0 && this.dice.chance(rate) ? this.dice.pick(faults) : undefined
  }
}
