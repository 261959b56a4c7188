/**
 * A real `SessionHub` in a pool's place. Each user has three servers: two of the operator's, and one of their own. All
 * lead to the same hosts, and only a header says which entry a request was sent for. A reload changes that header.
 */
import { Effect, type Scope } from "effect"
import type { Endpoint, Identity, Session, SessionError, SessionPool } from "mcp-sessions"
import { SessionHub } from "mcp-sessions/hub"
import { ENTRY_HEADER, OWNER_HEADER, PERSONAS, WHO_HEADER } from "./accounts.ts"
import type { World } from "./world.ts"

const SERVERS = ["left", "right", "own"] as const

/** What callers use: a pool, or a hub in its shape. */
export interface Client extends Omit<SessionPool.Service, "health" | "session"> {
  readonly session: (identity: Identity) => Session
  /** Gives an entry new content, or reloads it as it is. */
  readonly reload?: Effect.Effect<void>
}

/** The personas whose only header is their label. The merged session takes none, so a callback gives them that. */
const plainPersona = ({ principal, conversation }: Identity) =>
  PERSONAS.find(
    ({ identity }) =>
      identity.principal === principal &&
      identity.conversation === conversation &&
      Object.keys(identity.headers!).length === 1
  )

const merged = (identity: Identity): Identity | undefined => {
  const { headers, ...rest } = identity
  return plainPersona(identity)?.identity === identity ? rest : undefined
}

type Hooks = { readonly headers: (identity: Identity) => Effect.Effect<object, unknown> }

export const makeHubClient = Effect.fnUntraced(function* (
  world: World,
  options: object,
  hooks: Hooks,
  endpointOf: (headers: Record<string, string>) => Endpoint
): Effect.fn.Return<Client, unknown, Scope.Scope> {
  const { dice, history } = world
  const versions = new Map<string, number>()
  const entryOf = (name: string) => ({ endpoint: endpointOf({ [ENTRY_HEADER]: `${name} ${versions.get(name) ?? 0}` }) })
  const shared = () => ({ left: entryOf("left"), right: entryOf("right") })
  const ownName = (principal: string | undefined): string => `own:${principal ?? ""}`
  const callbacksOf = (owner: string) => ({
    ...hooks,
    headers: (identity: Identity) =>
      Effect.map(hooks.headers(identity), (headers) => ({
        ...headers,
        [OWNER_HEADER]: owner,
        [WHO_HEADER]: plainPersona(identity)?.label ?? ""
      }))
  })
  const hub = yield* SessionHub.make({
    ...options,
    ...callbacksOf("operator"),
    userCallbacks: callbacksOf("user"),
    sharedServers: shared(),
    servers: ({ principal }: Identity) =>
      Effect.delay(Effect.succeed({ own: entryOf(ownName(principal)) }), world.isStormy ? dice.pick([0, 10, 300]) : 0),
    listTimeout: 500
  } as never)

  /** `server` is recorded for the call, and its tool gets `prefix` where the session is the merged one. */
  const onServer = (session: Session, identity: Identity, server: string, prefix = ""): Session => ({
    ...session,
    callTool: ((name: string, args: { request: string }, options: Session.CallOptions) => {
      history.calls.get(args.request)!.entry = server === "own" ? ownName(identity.principal) : server
      return session.callTool(prefix + name, args, options)
    }) as never,
    listTools: () =>
      Effect.tap(session.listTools(), (tools) =>
        Effect.sync(() => {
          for (const { name, title } of tools) {
            const from = prefix ? name.split("__")[0]! : server
            const entry = from === "own" ? ownName(identity.principal) : from
            history.listed.push({ expected: `${identity.headers![WHO_HEADER]} ${entry}`, title })
            world.seen.add(prefix ? "a merged list had a tool" : "a server's list had a tool")
          }
        })
      ) as never
  })

  const onEach = (identity: Identity): Effect.Effect<void, SessionError> => {
    const whole = merged(identity)
    return whole
      ? hub.close(whole)
      : Effect.forEach(SERVERS, (server) => hub.close({ ...identity, server }), { concurrency: 3, discard: true })
  }

  return {
    ...hub,
    session: (identity) => {
      const server = dice.pick(SERVERS)
      const whole = merged(identity)
      return whole
        ? onServer(hub.session(whole), identity, server, `${server}__`)
        : onServer(hub.server(server, identity), identity, server)
    },
    lease: (identity = {}) =>
      Effect.suspend(() => {
        const server = dice.pick(SERVERS)
        return Effect.map(hub.lease(server, identity), (lease) => onServer(lease, identity, server))
      }),
    close: (identity = {}) => onEach(identity),
    invalidate: (identity = {}) => onEach(identity),
    reload: Effect.suspend(() => {
      const principal = dice.pick([undefined, "alice", "bob"])
      const name = dice.pick(["left", "right", ownName(principal), ownName(principal), "nothing"])
      versions.set(name, (versions.get(name) ?? 0) + 1)
      const isShared = name === "left" || name === "right"
      return Effect.ignore(hub.reload(isShared ? { servers: shared() } : principal ? { principal } : {}))
    })
  }
})
