/** The replicas of a real `SessionHost`. */
import { Effect } from "effect"
import { SessionStore } from "mcp-sessions"
import { SessionHost } from "mcp-sessions/server"
import { userOf } from "./accounts.ts"
import { App } from "./app.ts"
import { Fleet } from "./fleet.ts"
import { inProcess, isStalled, untilAwake } from "./stall.ts"
import { NAMESPACE, type Store } from "./store.ts"
import type { World } from "./world.ts"

export type Hosts = Fleet<SessionHost.Service>

export const makeHosts = (world: World, store: Store): Hosts =>
  new Fleet(world, "host", ({ process, onGone }) => {
    const app = new App(world, process)
    onGone.add(() => app.halt())
    const host = SessionHost.make({
      ...world.scenario.host,
      namespace: NAMESPACE,
      server: app.server,
      conversations: app.conversations,
      principal: ({ request }) => userOf(request.headers.get("authorization"))
    })
    const linked = world.scenario.durable
      ? Effect.provideServiceEffect(host, SessionStore, store.linkOf(process))
      : host
    return Effect.map(inProcess(world, process, linked), (service) => ({
      ...service,
      fetch: (request) =>
        isStalled(world, process)
          ? world.timeline.promise(untilAwake(world, process)).then(() => service.fetch(request))
          : service.fetch(request)
    }))
  })
