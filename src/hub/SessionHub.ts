import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Context, type Duration, type Effect, Layer, type Scope } from "effect"
import type { PoolSession } from "../client/PoolService.ts"
import type { Session } from "../client/Session.ts"
import type { SessionPool } from "../client/SessionPool.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import type { Entry as AnyEntry, Servers as Entries } from "./Entry.ts"
import type { HubEvent, HubService, HubStats, HubTools } from "./HubService.ts"
import { makeHub } from "./internal/hub.ts"

/**
 * Many MCP servers behind one session for each user. Each server has a pool, and they share one capacity.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { SessionHub } from "mcp-sessions/hub"
 *
 * const Hub = SessionHub.layer({
 *   servers: { files: { command: "node", args: ["files.js"] }, search: { url: "http://127.0.0.1:3001/mcp" } }
 * })
 *
 * export const read = SessionHub.use((hub) =>
 *   hub.session({ principal: "alice" }).callTool("files__read", { path: "notes.txt" })
 * ).pipe(Effect.provide(Hub))
 * ```
 */
export class SessionHub extends Context.Service<SessionHub, SessionHub.Service>()("mcp-sessions/SessionHub") {
  /** Makes a hub that shuts down when the scope closes. It connects to a server on its first use. */
  static readonly make = <O extends SessionHub.Options<unknown>>(
    options: Exactly<O>
  ): Effect.Effect<SessionHub.Service, InvalidConfig, Scope.Scope | SessionHub.Requirements<O>> => makeHub(options)

  static readonly layer = <O extends SessionHub.Options<unknown>>(
    options: Exactly<O>
  ): Layer.Layer<SessionHub, InvalidConfig, SessionHub.Requirements<O>> => Layer.effect(SessionHub, makeHub(options))
}

/** Infers `O` from the argument, and makes the compiler name a misspelt option, as for `SessionPool.make`. */
type Exactly<O> = (O extends never ? O : SessionHub.Options<unknown>) & {
  readonly [Name in Exclude<keyof O, keyof SessionHub.Options> as `unknown option ${Name & string}`]: never
}

type WithOrigin<Callback> = Callback extends (input: infer Input) => infer Answer
  ? (input: Input & SessionHub.Origin) => Answer
  : Callback

type EachWithOrigin<Callbacks> = { readonly [Name in keyof Callbacks]: WithOrigin<Callbacks[Name]> }

type PlainCallback = "headers" | "meta" | "env" | "onOpen" | "onUnauthorized" | "onNotification"

export declare namespace SessionHub {
  interface Service extends HubService {}
  interface Stats extends HubStats {}
  interface Tools extends HubTools {}
  interface Snapshot extends PoolSession {
    readonly server: string
  }
  type Event = HubEvent
  type Entry = AnyEntry
  type Servers = Entries

  /** Which server a callback runs for. */
  interface Origin {
    /** Its name. A user may give an entry any name, so in `userCallbacks` go by `entry`. */
    readonly server: string
    readonly entry: Entry
  }

  /** The pool's callbacks, each of which is also given `server` and `entry`. `env` runs only for children. */
  interface Callbacks<R = never> extends EachWithOrigin<Pick<SessionPool.Options<R>, PlainCallback>> {
    /** For servers over HTTP. One provider that is given as an object has its token sent to all of them. */
    readonly authProvider?:
      | OAuthClientProvider
      | WithOrigin<Exclude<SessionPool.Options<R>["authProvider"], OAuthClientProvider>>
    readonly handlers?: EachWithOrigin<Session.Handlers<R>> | undefined
  }

  /** What the callbacks and the retry policy in `O` require. */
  type Requirements<O> =
    | SessionPool.Requirements<O>
    | (O extends { readonly userCallbacks: infer Callbacks } ? SessionPool.Requirements<Callbacks> : never)

  /** The pool's options are the defaults of every server. The callbacks are for the operator's entries only. */
  interface Options<R = never>
    extends Omit<SessionPool.Options<R>, "endpoint" | "name" | "capacity" | keyof Callbacks>,
      Callbacks<R> {
    /**
     * The operator's entries, or a function that gives a user's own. It is asked once for each principal, and again
     * after a `reload`, a failure, or `idleTimeToLive`.
     */
    readonly servers: Servers | ((input: { readonly principal: string | undefined }) => Session.Answer<Servers, R>)
    /** Beside a `servers` function: the operator's entries, which every user has too. Their names win. */
    readonly sharedServers?: Servers | undefined
    /** The callbacks for users' entries. Default: none. */
    readonly userCallbacks?: Callbacks<R> | undefined
    /** Whether a user may have this entry. Default: any URL, a private one too, and no child process. */
    readonly permit?:
      | ((input: {
          readonly name: string
          readonly entry: Entry
          readonly principal: string | undefined
        }) => Session.Answer<boolean, R>)
      | undefined
    /** Goes before each server's name in errors, logs and metrics. Default: none. */
    readonly name?: string | undefined
    /** Sessions, across all servers. `perPrincipal` counts across servers too. Default: 10,000. */
    readonly capacity?: number | undefined
    /** Child processes, across all servers. Default: 64. */
    readonly maxProcesses?: number | undefined
    /** How long a merged list waits for a server. Its open goes on, for the next list. Default: 5 seconds. */
    readonly listTimeout?: Duration.Input | undefined
  }
}
