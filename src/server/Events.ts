/** Something that happened in a host. No event holds a session id or a credential. */
export type HostEvent =
  | {
      /** `resumed`: loaded from a durable store. */
      readonly type: "opened" | "resumed"
      readonly principal: string | undefined
      readonly conversation: string | undefined
    }
  | {
      readonly type: "closed"
      /**
       * `closed`: DELETE, or the transport closed. `lost`: it had ended on another replica. With a durable store,
       * `idle`, `capacity` and `shutdown` only unload an HTTP session from this process.
       */
      readonly reason: "closed" | "idle" | "capacity" | "lost" | "shutdown"
      readonly principal: string | undefined
      readonly conversation: string | undefined
    }
  | {
      /** Of a conversation. */
      readonly type: "created" | "deleted"
      readonly principal: string | undefined
      readonly conversation: string
    }

/** One session or stateless request in this process, with no credential and no session id. Times are epoch milliseconds. */
export interface HostSession {
  readonly principal: string | undefined
  /** Its conversation's id, once it has one. */
  readonly conversation: string | undefined
  /** Grows with each session that this process opens or resumes. */
  readonly generation: number
  /** `busy`: a request, a handler or a task holds it. `draining`: shutdown waits for it. */
  readonly state: "opening" | "idle" | "busy" | "draining" | "closing"
  /** Requests in flight, and tasks. */
  readonly calls: number
  /** When this process began to open or resume it. */
  readonly openedAt: number
  /** When a request last began or ended on it. */
  readonly lastUsedAt: number
}

/** A snapshot of one process. */
export interface HostStats {
  /** `busy` plus `idle`. A stateless request counts while it runs. */
  readonly open: number
  readonly busy: number
  readonly idle: number
  /** Sessions opened or resumed, and closed, in all. */
  readonly opened: number
  readonly closed: number
  /** Conversations created and deleted by this process, in all. */
  readonly created: number
  readonly deleted: number
  /** Orphans that wait for the reaper. */
  readonly backlog: number
  /** The reaper's failed attempts, in all. */
  readonly failures: number
}
