/** Real `SessionPool`s, or hubs, each as if in a process of its own. */
import { Effect, type Scope, Stream } from "effect"
import { type Identity, SessionPool, SessionStore } from "mcp-sessions"
import { makeEndpoint } from "../../src/transport/Endpoint.ts"
import { httpConnector } from "../../src/transport/internal/connectors.ts"
import { type Accounts, WHO_HEADER } from "./accounts.ts"
import { Fleet } from "./fleet.ts"
import type { Process, Resource } from "./history.ts"
import { type Client, makeHubClient } from "./hubs.ts"
import { type Network, URL } from "./network.ts"
import type { Store } from "./store.ts"
import type { World } from "./world.ts"

export type Pools = Fleet<Client>

const hooksOf = (world: World, accounts: Accounts, process: Process) => {
  const { dice, scenario, history } = world
  const unreliably = (name: string, share: number): Effect.Effect<void, string> =>
    Effect.suspend(() => {
      const fault = world.fault(scenario.faults.callbackRate * share, ["fails", "is slow"])
      if (!fault) return Effect.void
      world.note(`${process.name} ${name} ${fault}`, `${name} ${fault}`)
      return fault === "fails" ? Effect.fail(`${name} failed on purpose`) : Effect.sleep(dice.pick([100, 2000]))
    })
  let scopes = 0
  const scope = Effect.acquireRelease(
    Effect.sync(() => {
      history.measure(`onOpen scopes in ${process.name}`, ++scopes, scenario.pool.capacity)
      return world.opened("onOpen scope", process)
    }),
    (resource) => Effect.sync(() => resource.closes++ === 0 && scopes--)
  )
  return {
    headers: ({ principal }: Identity) =>
      Effect.map(unreliably("headers", 0.1), () => (principal ? { authorization: accounts.tokenOf(principal) } : {})),
    onUnauthorized: ({ identity: { principal } }: { readonly identity: Identity }) =>
      Effect.map(unreliably("onUnauthorized", 1), () => {
        if (principal) accounts.refresh(principal)
      }),
    onOpen: () => Effect.andThen(scope, unreliably("onOpen", 0.5))
  }
}

const watchEvents = (world: World, process: Process, pool: Client): void => {
  /** By name. Across a reload, two of a hub's pools have one server's name, and may give one generation. */
  const sessions = new Map<string, Array<Resource>>()
  const watch = ({ type, reason, generation, server }: SessionPool.Event & { readonly server?: string }): void => {
    const name = `generation ${generation}${server ? ` of ${server}` : ""}`
    world.note(`${process.name} ${name} ${type}: ${reason}`, `session ${type}: ${reason}`)
    const named = sessions.get(name) ?? []
    const session = named.find(({ closes }) => closes === 0) ?? named[0]
    if (type === "opened" || type === "resumed")
      sessions.set(name, [...named, world.opened("pooled session", process, name)])
    else if (!session) world.history.defects.push(`${process.name} reported ${name} ${type}, but never opened`)
    else if (type === "closed") session.closes++
  }
  world.timeline.fork(Stream.runForEach(pool.events, (event) => Effect.sync(() => watch(event))))
}

export const makePools = (world: World, store: Store, network: Network, accounts: Accounts): Pools =>
  new Fleet(world, "pool", (life) => {
    const { scenario } = world
    const { process } = life
    const wire = network.wireOf(life)
    const endpointOf = (headers?: Record<string, string>) =>
      makeEndpoint("http", httpConnector("http", URL, { ...scenario.endpoint, headers }, wire))
    const hooks = hooksOf(world, accounts, process)
    const options = { ...scenario.pool, capabilities: { elicitation: { form: {} } }, ignoreHeaders: [WHO_HEADER] }
    const client: Effect.Effect<Client, unknown, Scope.Scope> =
      scenario.reloads === undefined
        ? SessionPool.make({ ...options, ...hooks, endpoint: endpointOf() })
        : makeHubClient(world, options, hooks, endpointOf)
    const pool = client.pipe(
      Effect.tap((pool) => Effect.sync(() => watchEvents(world, process, pool))),
      // The reader of events takes a few turns to subscribe.
      Effect.tap(Effect.sleep(1))
    )
    return scenario.poolStore ? Effect.provideServiceEffect(pool, SessionStore, store.linkOf(process)) : pool
  })
