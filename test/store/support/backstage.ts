/** Ways to reach a store other than by its URL alone: with options, or underneath, as its operator would. */
import { execFileSync } from "node:child_process"
import { createClient as createSqlite } from "@libsql/client"
import type { Layer } from "effect"
import type { SessionStore } from "mcp-sessions"
import { layerRedis } from "mcp-sessions/store/redis"
import { layerPostgres, layerSqlite } from "mcp-sessions/store/sql"
import { createClient } from "redis"
import { postgresTool, type TestStore } from "../../support/storeServers.ts"

type Target = Pick<TestStore, "kind" | "url">

export const pathOf = ({ url }: Target): string => url.slice("sqlite:".length)

export const layerOf = (store: Target, timeout?: number): Layer.Layer<SessionStore, unknown> => {
  if (store.kind === "sqlite") return layerSqlite({ path: pathOf(store), timeout })
  return (store.kind === "postgres" ? layerPostgres : layerRedis)({ url: store.url, timeout })
}

export const runSql = async (store: Target, script: string): Promise<void> => {
  if (store.kind === "postgres") {
    execFileSync(postgresTool("psql"), ["-qX", "-v", "ON_ERROR_STOP=1", store.url], { input: script })
    return
  }
  const client = createSqlite({ url: `file:${pathOf(store)}` })
  await client.executeMultiple(script).finally(() => client.close())
}

/** Gives the replies. */
export const runRedis = async ({ url }: Target, ...commands: Array<Array<string>>): Promise<Array<any>> => {
  const client = await createClient({ url, RESP: 2 }).connect()
  return Promise.all(commands.map((command) => client.sendCommand(command))).finally(() => client.destroy())
}
