/** What a proxy reports of itself: the JSON of `/status`. Times are epoch milliseconds. It holds no secret. */
export interface Status {
  readonly now: number
  readonly startedAt: number
  readonly mode: "session" | "shared"
  /** Shutdown has begun. */
  readonly isDraining: boolean
  /** The clients' sessions that this process holds. */
  readonly clients: number
  /** The sessions with servers. `waiting` counts the calls that wait for one, or for room. */
  readonly sessions: {
    readonly open: number
    readonly busy: number
    readonly waiting: number
    readonly capacity: number
  }
  readonly servers: ReadonlyArray<ServerStatus>
  /** Since the start. */
  readonly totals: Counts
  /** The last minutes, oldest first. Each step is `stepMillis` long, and the last one is still running. */
  readonly history: { readonly stepMillis: number; readonly steps: ReadonlyArray<Counts & { readonly at: number }> }
  /** Newest first. */
  readonly events: ReadonlyArray<StatusEvent>
}

export interface Counts {
  /** Clients' requests. */
  readonly calls: number
  /** Fresh sessions that took the place of one which was lost or evicted. */
  readonly heals: number
  /** Requests that got a failure of the proxy's in place of the server's answer. */
  readonly failures: number
}

export interface ServerStatus {
  readonly name: string
  /** A URL without its query, or a command without its arguments. Absent for an entry that was skipped. */
  readonly address?: string
  /** `unknown`: no call has reached it yet. `skipped`: its entry in the config file is off, or cannot be used. */
  readonly state: "up" | "down" | "unknown" | "skipped"
  /** When `state` last changed. */
  readonly since: number
  /** It stays after the server has recovered. For a skipped entry, the reason. */
  readonly lastError?: { readonly at: number; readonly tag: string; readonly message: string }
  readonly sessions: number
  /** From the latest list that a client asked for. Absent until one has. */
  readonly tools?: ReadonlyArray<{ readonly name: string; readonly description?: string }>
}

export interface StatusEvent {
  readonly at: number
  readonly type: "opened" | "resumed" | "lost" | "closed" | "healed" | "failed" | "reloaded"
  readonly server?: string
  /** One sentence. */
  readonly message: string
  /** If it has happened more than once in a row. `at` is then the latest time. */
  readonly times?: number
}
