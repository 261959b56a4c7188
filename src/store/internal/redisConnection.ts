/**
 * A connection to a Redis server or cluster, made when it is needed. It never reconnects and never queues: one that
 * fails or goes silent is retired, and the next command makes another.
 */
import { setMaxListeners } from "node:events"
import { isIP } from "node:net"
import { Effect, type Scope } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import * as LeaseMap from "../../core/LeaseMap.ts"
import * as Driver from "./driver.ts"
import type { Send } from "./redisEngine.ts"

type Mode = "server" | "cluster"

interface Node {
  readonly host: string
  readonly port: number
}

interface Connection {
  readonly send: (key: string, command: Array<string>) => Promise<unknown>
  readonly isBroken: () => boolean
}

/** A node of a cluster says so about a key that it does not hold, without running the command. */
const isRedirect = ({ cause }: Error): boolean => cause instanceof Error && /^(MOVED|ASK) /.test(cause.message)

/** Some versions of the driver throw if the connection has failed already. */
const destroyLater = (client: { readonly destroy: () => void }): Effect.Effect<void, never, Scope.Scope> =>
  Effect.addFinalizer(() => Effect.ignore(Effect.try(() => client.destroy())))

export const make = Effect.fnUntraced(function* (
  { url, username, password }: Driver.Address,
  timeout: number
): Effect.fn.Return<Send, InvalidConfig, Scope.Scope> {
  const { createClient, createCluster } = yield* Driver.load("Redis", "redis", () => import("redis"))
  const first: Node = { host: url.hostname.replace(/^\[|\]$/g, "") || "localhost", port: Number(url.port || 6379) }
  const tls = url.protocol === "rediss:" && { tls: true as const, ...(!isIP(first.host) && { servername: first.host }) }
  const login = { ...(username && { username }), ...(password && { password }), disableOfflineQueue: true }
  let mode: Mode = "server"
  /** The cluster as it last was, so that it can be found again when the node in the URL is gone. */
  let known: ReadonlyArray<Node> = []

  const connect = Effect.fnUntraced(function* (mode: Mode): Effect.fn.Return<Connection, unknown, Scope.Scope> {
    // Aborting ends the sockets that are still connecting, which the driver cannot destroy.
    const signal = yield* Effect.abortSignal
    setMaxListeners(0, signal)
    const socket = { ...tls, signal, connectTimeout: timeout, reconnectStrategy: false as const }
    let broken = false
    const breaks = (): void => {
      broken = true
    }
    const isBroken = (): boolean => broken

    if (mode === "server") {
      const database = Number(url.pathname.slice(1))
      const client = createClient({ ...login, RESP: 2, database, socket: { ...socket, ...first } })
      yield* destroyLater(client)
      yield* Effect.tryPromise(() => client.on("error", breaks).connect())
      return { send: (_, command) => client.sendCommand(command), isBroken }
    }
    const rootNodes = [first, ...known].map((node) => ({ socket: node }))
    const cluster = createCluster({ RESP: 2, rootNodes, defaults: { ...login, socket }, minimizeConnections: true })
    yield* destroyLater(cluster)
    yield* Effect.tryPromise(() => cluster.on("error", breaks).on("node-error", breaks).connect())
    // A root node that could not be reached was passed over.
    broken = false
    known = cluster.masters.map(({ host, port }) => ({ host, port }))
    return { send: (key, command) => cluster.sendCommand(key, false, command), isBroken }
  })

  const connections = yield* LeaseMap.make({
    name: "Redis",
    open: ({ key }: { readonly key: Mode }) => Effect.timeout(connect(key), timeout),
    drainTimeout: 0
  })

  const attempt = (key: string, command: Array<string>, isFirst: boolean): Effect.Effect<unknown, unknown> => {
    const used = mode
    return connections.use(used, ({ value: connection, generation }) => {
      const retire = connections.invalidate(used, generation)
      const again = Effect.andThen(retire, () => attempt(key, command, false))
      if (isFirst && connection.isBroken()) return again
      return Effect.tryPromise(() => connection.send(key, command)).pipe(
        Effect.onError(() => retire),
        Effect.catchIf(
          (error) => used === "server" && isRedirect(error),
          () => {
            mode = "cluster"
            return again
          }
        )
      )
    })
  }

  return (key, command, args) => attempt(key, [command, ...args], true)
})
