/** A `SessionHub` as async functions. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Predicate } from "effect"
import type { Identity } from "../../client/Identity.ts"
import type { SessionHub as EffectHub } from "../../hub/SessionHub.ts"
import { liftCallbacks, type SessionPool, startClient, toPromiseLease } from "./pool.ts"
import type { Lifetime, RuntimeOptions } from "./runtime.ts"
import { lift, type Runner, type Session, toPromiseSession } from "./session.ts"

/** Many MCP servers behind one session for each user. Call `shutdown`, or declare it with `await using`. */
export interface SessionHub extends Lifetime {
  /** All of the identity's servers as one session. A tool or prompt is `server__name`, and a resource `server+uri`. */
  readonly session: (identity?: Identity) => Session
  /** One server, with its own names. Its entry's `allow` and `deny` hold here too. */
  readonly server: (name: string, identity?: Identity) => Session
  /** `server`, holding one session until it is released. */
  readonly lease: (
    name: string,
    identity?: Identity,
    options?: { readonly signal?: AbortSignal | undefined }
  ) => Promise<SessionPool.Lease>
  /** The merged tools, and the servers that are left out of them. It succeeds even if all are. */
  readonly tools: (identity?: Identity) => Promise<SessionHub.Tools>
  /** Takes new entries. Unchanged servers keep their sessions; changed and removed ones drain in the background. */
  readonly reload: (input?: { readonly principal?: string; readonly servers?: SessionHub.Servers }) => Promise<void>
  /** Drains and ends the identity's sessions, on every server or on one. */
  readonly close: (identity?: Identity & { readonly server?: string }) => Promise<void>
  /** Logout: closes every session of the principal, stored ones too. With no principal, everybody's. */
  readonly closeAll: (filter?: { readonly principal?: string; readonly server?: string }) => Promise<void>
  readonly stats: () => Promise<SessionHub.Stats>
  /** A snapshot of each session that this process holds, oldest first. */
  readonly sessions: () => Promise<ReadonlyArray<SessionHub.Snapshot>>
  /** What calls have last shown of each of the operator's servers, by name. It sends nothing. */
  readonly health: () => Promise<Readonly<Record<string, SessionPool.Health>>>
  /** Each session's opening, loss and closing. The iteration ends at shutdown. */
  readonly events: AsyncIterable<SessionHub.Event>
}

type WithOrigin<Callback> = Callback extends (input: infer Input) => infer Answer
  ? (input: Input & SessionHub.Origin) => Answer
  : Callback

type EachWithOrigin<Callbacks> = { readonly [Name in keyof Callbacks]: WithOrigin<Callbacks[Name]> }

type PlainCallback = Exclude<keyof EffectHub.Callbacks, "authProvider" | "handlers">

export declare namespace SessionHub {
  type Stats = EffectHub.Stats
  type Tools = EffectHub.Tools
  type Snapshot = EffectHub.Snapshot
  type Event = EffectHub.Event
  type Entry = EffectHub.Entry
  type Servers = EffectHub.Servers
  type Origin = EffectHub.Origin

  /** The pool's callbacks, each of which is also given `server` and `entry`. `env` runs only for children. */
  interface Callbacks extends EachWithOrigin<Pick<SessionPool.Options, PlainCallback>> {
    /** For servers over HTTP. One provider that is given as an object has its token sent to all of them. */
    readonly authProvider?:
      | OAuthClientProvider
      | WithOrigin<Exclude<SessionPool.Options["authProvider"], OAuthClientProvider>>
    readonly handlers?: EachWithOrigin<Session.Handlers> | undefined
  }

  /** The options of the Effect hub. Callbacks may be async, and are for the operator's entries only. */
  interface Options
    extends Omit<EffectHub.Options, keyof Callbacks | "servers" | "userCallbacks" | "permit">,
      Callbacks,
      RuntimeOptions {
    /** The operator's entries, or a function that gives a user's own. */
    readonly servers: Servers | ((input: { readonly principal: string | undefined }) => Session.Answer<Servers>)
    /** The callbacks for users' entries. Default: none. */
    readonly userCallbacks?: Callbacks | undefined
    /** Whether a user may have this entry. Default: any URL, a private one too, and no child process. */
    readonly permit?:
      | ((input: {
          readonly name: string
          readonly entry: Entry
          readonly principal: string | undefined
        }) => Session.Answer<boolean>)
      | undefined
  }
}

const liftOptions = (options: SessionHub.Options, runner: Runner): object => {
  const { servers, permit, userCallbacks } = options
  return {
    ...liftCallbacks(options, runner),
    servers: lift(servers),
    permit: lift(permit),
    userCallbacks: Predicate.isObject(userCallbacks)
      ? { ...userCallbacks, ...liftCallbacks(userCallbacks, runner) }
      : userCallbacks
  }
}

/**
 * Makes a hub, which connects to a server on its first use. Rejects with `InvalidConfig` if an option or one of the
 * operator's entries is wrong.
 *
 * ```ts
 * import { createSessionHub } from "mcp-sessions/promise"
 *
 * await using hub = await createSessionHub({
 *   servers: { files: { command: "node", args: ["files.js"] }, search: { url: "http://127.0.0.1:3001/mcp" } }
 * })
 * console.log(await hub.session({ principal: "alice" }).callTool("files__read", { path: "notes.txt" }))
 * ```
 */
export const createSessionHub = async (options: SessionHub.Options): Promise<SessionHub> => {
  const { makeHub } = await import("../../hub/internal/hub.ts")
  const [hub, runner] = await startClient("SessionHub", options, makeHub, liftOptions)
  const { run, iterate, lifetime } = runner
  return {
    session: (identity) => toPromiseSession(hub.session(identity), runner),
    server: (name, identity) => toPromiseSession(hub.server(name, identity), runner),
    lease: (name, identity, options) => toPromiseLease(hub.lease(name, identity), runner, options?.signal),
    tools: (identity) => run(hub.tools(identity)),
    reload: (input) => run(hub.reload(input)),
    close: (identity) => run(hub.close(identity)),
    closeAll: (filter) => run(hub.closeAll(filter)),
    stats: () => run(hub.stats),
    sessions: () => run(hub.sessions),
    health: () => run(hub.health),
    events: iterate(hub.events),
    ...lifetime
  }
}
