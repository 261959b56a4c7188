/** What happened in a run, as seen from outside the library: by callers, on the wire and in the application. */
import type { SessionError } from "mcp-sessions"

/** `step` orders what happens within one millisecond. */
export interface Moment {
  readonly time: number
  readonly step: number
}

export interface Span {
  readonly from: Moment
  to?: Moment
}

/** One life of a host or a pool. */
export interface Process {
  readonly name: string
  readonly startedAt: number
  /** Nothing that a process does after it has crashed or exited reaches the rest of the world. */
  state: "up" | "stopping" | "crashed" | "exited"
  /** When it stalled, or its store operations failed or were slow. */
  readonly troubles: Array<Span>
  /** The latest. */
  stall?: { readonly from: Moment; readonly until: number }
  readonly logs: Array<{ readonly level: string; readonly text: string }>
}

export const isGone = ({ state }: Process): boolean => state === "crashed" || state === "exited"

/** What the tool does when it is called. */
export interface Behaviour {
  readonly millis: number
  readonly reportsProgress: boolean
  readonly ignoresAbort: boolean
  readonly fails: boolean
  readonly usesConversation: boolean
  /** It asks the caller a question first, where the server is a plain one. */
  readonly elicits: boolean
}

export interface Call extends Span {
  /** Unique. It is the tool's argument, and comes back in its result and its progress. */
  readonly token: string
  /** Shared by the calls with which a workflow, run again, repeats one of its steps. */
  readonly job: string
  readonly pool: Process
  /** The label of its identity. */
  readonly who: string
  readonly user: string
  /** Through a hub: the entry that its caller named. */
  entry?: string
  readonly leased: boolean
  readonly idempotent: boolean
  readonly behaviour: Behaviour
  /** The tokens in its progress, in its result, and in the question and the answer of its elicitation. */
  readonly heard: Array<string>
  outcome?: "ok" | "interrupted" | SessionError
}

/** One start of the tool. */
export interface Run {
  readonly token: string
  readonly principal: string | undefined
}

export interface Activity extends Span {
  readonly host: Process
}

export interface Conversation {
  readonly name: string
  readonly principal: string | undefined
  readonly creates: Array<Activity>
  readonly values: Array<Resource>
  /** Each with the value that it was given, and whether that was closed before the use had ended. */
  readonly uses: Array<Activity & { readonly token: string; readonly value: unknown; lostValue: boolean }>
  readonly deletes: Array<
    Activity & { readonly duringShutdown: boolean; readonly hadValue: boolean; succeeded: boolean }
  >
}

/** One HTTP request. Its span ends when the pool has its socket back. */
export interface Request extends Span {
  readonly pool: Process
  /** The JSON-RPC method, or else the HTTP one. */
  readonly method: string
  readonly who: string | undefined
  readonly user: string | undefined
  /** The call that its body names, and the one that its headers name. */
  readonly token: string | undefined
  readonly headerToken: string | undefined
  readonly sessionId: string | undefined
  /** Through a hub: the entry and its version, and whose callbacks gave the headers. */
  readonly entry: string | undefined
  readonly owner: string | undefined
  /** Whether it asks for the rest of a reply, of the gateway or of a host with replay. */
  readonly hasEventId: boolean
  /** What the pool was told. */
  status?: number
  grantedSessionId?: string | undefined
  answered?: boolean
}

/** Something that must end within `limit` milliseconds. */
export interface Wait extends Span {
  readonly name: string
  readonly limit: number
}

export interface Resource {
  readonly kind: "server" | "value" | "onOpen scope" | "pooled session"
  readonly name: string
  readonly owner: Process
  closes: number
}

/** A time in which nothing reached the store: from `only` one process, or from any. */
export interface Absence {
  readonly from: number
  readonly until: number
  readonly only: Process | undefined
}

export class History {
  readonly processes: Array<Process> = []
  readonly calls = new Map<string, Call>()
  readonly runs: Array<Run> = []
  readonly conversations = new Map<string, Conversation>()
  readonly requests: Array<Request> = []
  readonly waits: Array<Wait> = []
  readonly resources: Array<Resource> = []
  readonly absences: Array<Absence> = []
  /** When a host asked for expired records, and got some. */
  readonly claims: Array<{ readonly host: Process; readonly time: number }> = []
  /** A lease's calls, and how many of them its `SessionTerminated` said may have run. */
  readonly leaseLosses: Array<{ readonly calls: ReadonlyArray<Call>; readonly completedCalls: number }> = []
  /** Each `close`, `invalidate` and `closeAll` that succeeded, and the identities that it covers. */
  readonly closings: Array<Required<Span> & { readonly pool: Process; readonly who: ReadonlyArray<string> }> = []
  /** Each tool that a hub listed. Its title says for whom and from which entry the list was fetched. */
  readonly listed: Array<{ readonly expected: string; readonly title: string | undefined }> = []
  /** What was wrong with the pools once the faults were over. */
  readonly unrecovered: Array<string> = []
  /** The highest level of each thing that has a limit. */
  readonly peaks = new Map<string, { readonly level: number; readonly limit: number }>()
  readonly defects: Array<string> = []
  /** What the hosts still held after they had been given time to clean up. */
  readonly leftovers: Array<string> = []
  /** Timers that were still set after everything had shut down. */
  timersLeft = 0
  /** Why the run did not reach its end. */
  stuck: string | undefined

  measure(name: string, level: number, limit: number): void {
    if (level > (this.peaks.get(name)?.level ?? 0)) this.peaks.set(name, { level, limit })
  }
}
