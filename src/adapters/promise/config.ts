import { Context, Effect } from "effect"
import type { McpConfig } from "../../hub/McpConfig.ts"
import { makeRun } from "./runtime.ts"

const load = Effect.promise(() => import("../../hub/McpConfig.ts"))

/** Reads an MCP client's config file, as `McpConfig.read` does. It rejects with `InvalidConfig`. */
export const readMcpConfig = (path: string | URL, context?: McpConfig.Context): Promise<McpConfig> =>
  makeRun(Context.empty())(Effect.flatMap(load, ({ McpConfig }) => McpConfig.read(path, context)))

/** Takes JSON text or parsed data, as `McpConfig.parse` does: it touches neither the environment nor the disk. */
export const parseMcpConfig = (config: string | object, context?: McpConfig.Context): Promise<McpConfig> =>
  makeRun(Context.empty())(Effect.flatMap(load, ({ McpConfig }) => McpConfig.parse(config, context)))
