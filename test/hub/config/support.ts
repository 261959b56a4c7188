import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { afterAll, expect } from "vitest"
import { parseMcpConfig, readMcpConfig } from "../../../src/adapters/promise/config.ts"
import { InvalidConfig } from "../../../src/core/Errors.ts"
import type { McpConfig } from "../../../src/hub/McpConfig.ts"

export const context: McpConfig.Context = { env: { KEY: "k", CITY: "Oslo" } }

export const url = "https://example.test/mcp"

export const folder = mkdtempSync(join(tmpdir(), "mcp-config-"))
afterAll(() => rmSync(folder, { recursive: true }))

export const fixture = (name: string): string => readFileSync(new URL(`fixtures/${name}`, import.meta.url), "utf8")

export const save = (name: string, content: string | Uint8Array): string => {
  writeFileSync(join(folder, name), content)
  return join(folder, name)
}

export const read = (name: string, content: string | Uint8Array, given = context) =>
  readMcpConfig(save(name, content), given)

const only = ({ servers, skipped }: McpConfig) => servers.a ?? skipped[0]?.reason

/** What becomes of one entry: the hub's entry, or the reason to skip it. `settings` stand beside the map. */
export const parseOne = async (entry: unknown, given = context, settings = {}) =>
  only(await parseMcpConfig({ mcpServers: { a: entry }, ...settings }, given))

export const readOne = async (entry: unknown, given = context) =>
  only(await read("one.json", JSON.stringify({ mcpServers: { a: entry } }), given))

export const failure = async (result: Promise<unknown>): Promise<InvalidConfig> => {
  const error = await result.catch((error) => error)
  expect(error).toBeInstanceOf(InvalidConfig)
  return error as InvalidConfig
}
