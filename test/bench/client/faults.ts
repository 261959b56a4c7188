/** What the pool and the official clients each do on the same faults, against a server of SDK 1.x. */
import { Client as Client2, StreamableHTTPClientTransport as Transport2 } from "@modelcontextprotocol/client"
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { Effect } from "effect"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { sdkServer } from "../../support/httpServer.ts"
import { printTable } from "./rounds.ts"

/** In place of the 60 seconds that each client has by default. */
const TIMEOUT = 3000

type Server = Effect.Success<ReturnType<typeof sdkServer>>

interface Client {
  readonly call: () => Promise<unknown>
  readonly close: () => Promise<void>
}

const ours = async (url: string): Promise<Client> => {
  const pool = await createSessionPool({ endpoint: Endpoint.http(url), requestTimeout: TIMEOUT, logger: () => {} })
  return { call: () => pool.session().callTool("count"), close: pool.shutdown }
}

const official = (Client: any, Transport: any, options: ReadonlyArray<unknown>) => async (url: string) => {
  const client = new Client({ name: "faults", version: "1.0.0" })
  await client.connect(new Transport(new URL(url)))
  return { call: () => client.callTool({ name: "count" }, ...options), close: () => client.close() }
}

const clients: Record<string, (url: string) => Promise<Client>> = {
  "mcp-sessions": ours,
  "official 1.x": official(Client1, Transport1, [undefined, { timeout: TIMEOUT }]),
  "official 2.x": official(Client2, Transport2, [{ timeout: TIMEOUT }])
}

const trials: Record<string, (server: Server, client: Client) => Promise<string>> = {
  "the server forgets the session; 50 calls": async (server, { call }) => {
    server.sessions.clear()
    const outcomes = await Promise.allSettled(Array.from({ length: 50 }, call))
    return `${outcomes.filter(({ status }) => status === "fulfilled").length} succeed`
  },
  "a reply stream is cut": async (server, { call }) => {
    server.intercept = ({ method, res }) => {
      if (method !== "tools/call") return false
      res.writeHead(200, { "content-type": "text/event-stream" }).write(": working\n\n", () => res.destroy())
      return true
    }
    const started = performance.now()
    const outcome = await call().then(
      () => "succeeds",
      (error) => error._tag ?? error.name
    )
    return `${outcome} ${performance.now() - started < TIMEOUT / 2 ? "at once" : "after the timeout"}`
  },
  "a balancer sets an affinity cookie": async (server, { call }) => {
    server.intercept = ({ res }) => void res.setHeader("set-cookie", "replica=2")
    await call()
    await call()
    return server.seen.at(-1)?.req.headers.cookie ? "sent back" : "dropped"
  },
  "the client closes": async (server, { close }) => {
    await close()
    return `${server.sessions.size} left on the server`
  }
}

export const faults = async (): Promise<Array<Array<string>>> => {
  const rows = [["", ...Object.keys(clients)]]
  for (const [fault, trial] of Object.entries(trials)) {
    const outcomes = Effect.forEach(Object.values(clients), (connect) =>
      Effect.flatMap(sdkServer(), (server) =>
        Effect.promise(async () => {
          const client = await connect(server.url)
          await client.call()
          return trial(server, client).finally(client.close)
        })
      )
    )
    rows.push([fault, ...(await Effect.runPromise(Effect.scoped(outcomes)))])
  }
  printTable("The same faults", rows)
  return rows
}
