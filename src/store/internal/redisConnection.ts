/**
 * A connection to a Redis server or cluster, opened on first use. The driver's own reconnecting and offline queue are
 * off: a connection that fails or times out is discarded, and the next command opens another.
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

/** A cluster node answers MOVED or ASK for a key that it does not hold. It has not run the command. */
const isRedirect = ({ cause }: Error): boolean => cause instanceof Error && /^(MOVED|ASK) /.test(cause.message)

/** Errors are ignored, because some versions of the driver throw if the connection has failed already. */
const destroyOnClose = (client: { readonly destroy: () => void }): Effect.Effect<void, never, Scope.Scope> =>
  Effect.addFinalizer(() => Effect.ignore(Effect.try(() => client.destroy())))

export const make = Effect.fnUntraced(function* (
  { url, username, password }: Driver.Address,
  timeout: number
): Effect.fn.Return<Send, InvalidConfig, Scope.Scope> {
  const { createClient, createCluster } = yield* Driver.load("Redis", "redis", () => import("redis"))
  const urlNode: Node = { host: url.hostname.replace(/^\[|\]$/g, "") || "localhost", port: Number(url.port || 6379) }
  const serverName = !isIP(urlNode.host) && { servername: urlNode.host }
  const tls = url.protocol === "rediss:" && { tls: true as const, ...serverName }
  const login = { ...(username && { username }), ...(password && { password }), disableOfflineQueue: true }
  let mode: Mode = "server"
  /** From the last connect to the cluster. They let the next connect succeed when the node in the URL is gone. */
  let knownMasters: ReadonlyArray<Node> = []

  const connect = Effect.fnUntraced(function* (mode: Mode): Effect.fn.Return<Connection, unknown, Scope.Scope> {
    // Aborting ends the sockets that are still connecting, which the driver cannot destroy.
    const signal = yield* Effect.abortSignal
    setMaxListeners(0, signal)
    const socket = { ...tls, signal, connectTimeout: timeout, reconnectStrategy: false as const }
    let broken = false
    const markBroken = (): void => {
      broken = true
    }
    const isBroken = (): boolean => broken

    if (mode === "server") {
      const database = Number(url.pathname.slice(1))
      const client = createClient({ ...login, RESP: 2, database, socket: { ...socket, ...urlNode } })
      yield* destroyOnClose(client)
      yield* Effect.tryPromise(() => client.on("error", markBroken).connect())
      return { send: (_, command) => client.sendCommand(command), isBroken }
    }
    const rootNodes = [urlNode, ...knownMasters].map((node) => ({ socket: node }))
    const cluster = createCluster({ RESP: 2, rootNodes, defaults: { ...login, socket }, minimizeConnections: true })
    yield* destroyOnClose(cluster)
    yield* Effect.tryPromise(() => cluster.on("error", markBroken).on("node-error", markBroken).connect())
    // An error while connecting only means that the driver skipped a root node that it could not reach.
    broken = false
    knownMasters = cluster.masters.map(({ host, port }) => ({ host, port }))
    return { send: (key, command) => cluster.sendCommand(key, false, command), isBroken }
  })

  const connections = yield* LeaseMap.make({
    name: "Redis",
    open: ({ key }: { readonly key: Mode }) => Effect.timeout(connect(key), timeout),
    drainTimeout: 0
  })

  /** Resends only a command that has not run: when the connection was broken beforehand, or a cluster node redirects. */
  const attempt = (key: string, command: Array<string>, isFirst: boolean): Effect.Effect<unknown, unknown> => {
    const usedMode = mode
    return connections.use(usedMode, ({ value: connection, generation }) => {
      const discard = connections.invalidate(usedMode, generation)
      const resend = Effect.andThen(discard, () => attempt(key, command, false))
      if (isFirst && connection.isBroken()) return resend
      return Effect.tryPromise(() => connection.send(key, command)).pipe(
        Effect.onError(() => discard),
        Effect.catchIf(
          (error) => usedMode === "server" && isRedirect(error),
          () => {
            mode = "cluster"
            return resend
          }
        )
      )
    })
  }

  return (key, command, args) => attempt(key, [command, ...args], true)
})
