/** A proxy that is told to be its own server. */
import { chmodSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, it } from "vitest"
import { leadsTo } from "../../src/cli/internal/recursion.ts"
import { freePort } from "../support/storeServers.ts"
import { BIN, run, scratch, startProxy } from "./support/command.ts"
import { configOf, startPuppet } from "./support/puppets.ts"

/** A script that runs the command. It gives up after four starts, so that a failure of these tests ends. */
const capped = (name: string) => {
  const folder = scratch()
  const [command, journal] = [join(folder, name), join(folder, "starts")]
  writeFileSync(journal, "")
  const lines = ["#!/bin/sh", `printf x >>"${journal}"`, `[ $(wc -c <"${journal}") -le 4 ] || exit 1`]
  writeFileSync(command, [...lines, `exec "${process.execPath}" "${BIN}" "$@"`].join("\n"))
  chmodSync(command, 0o755)
  return { command, starts: () => readFileSync(journal, "utf8").length }
}

const selfNaming = (entryOf: (path: string) => object): Array<string> => {
  const config = configOf({})
  writeFileSync(config[1], JSON.stringify({ mcpServers: { self: entryOf(config[1]) } }))
  return config
}

it("an entry that runs the command on its own file is skipped", async () => {
  const { command, starts } = capped("mcp-sessions")
  const { code, stdout } = await run([
    "check",
    ...selfNaming((path) => ({ command, args: ["proxy", `--config=${path}`] }))
  ])
  expect(stdout).toMatch(/^self is skipped: it starts mcp-sessions on this same file/)
  expect([code, starts()]).toEqual([1, 0])
})

it("behind a script, the inner command refuses", async () => {
  const { command } = capped("wrapper")
  const { code, stdout } = await run([
    "check",
    ...selfNaming((path) => ({ command, args: ["proxy", "--config", path] }))
  ])
  expect(stdout).toMatch(
    /^self .* is down: .*on the same file, which would never end\. Give the proxy a file of its own/
  )
  expect(code).toBe(1)
})

it("a proxy for one command passes on what it descends from", async () => {
  const { command } = capped("wrapper")
  const seen = join(scratch(), "seen")
  const args = ["proxy", "--", "sh", "-c", `echo "$MCP_SESSIONS_ANCESTORS" >"${seen}"; exec "$@"`, "sh"]
  const { target } = await startPuppet("stdio")
  const { code } = await run(["check", ...configOf({ inner: { command, args: [...args, ...target.slice(1)] } })])
  expect([code, readFileSync(seen, "utf8")]).toEqual([0, expect.stringMatching(/^[\da-f]{16}\n$/)])
})

it("a proxy for another file is a server like any other", async () => {
  const inner = {
    command: capped("mcp-sessions").command,
    args: ["proxy", ...configOf({ a: await startPuppet("http") })]
  }
  expect((await run(["check", ...configOf({ inner })])).stdout).toMatch(/^inner .* is up: .*\n {2}a__read\n/)
})

it("an entry with the proxy's own URL is skipped", async () => {
  const port = await freePort()
  const { output } = await startProxy([
    "--listen",
    `${port}`,
    ...configOf({ self: { url: `http://127.0.0.1:${port}/mcp` } })
  ])
  expect(output.stderr).toContain(`"self" is skipped: its URL is this proxy's own`)
})

it.each([
  ["http://localhost:8931/mcp", "127.0.0.1", true],
  ["http://[::1]:8931/mcp", "::1", true],
  ["http://127.0.0.1:8931/mcp", "0.0.0.0", true],
  ["http://127.0.0.1:8000/mcp", "127.0.0.1", false],
  ["http://127.0.0.2:8931/mcp", "127.0.0.1", false],
  ["http://server.invalid:8931/mcp", "0.0.0.0", false]
])("%s leads to %s:8931: %s", (url, host, expected) => {
  expect(leadsTo({ url }, { host, port: 8931 })).toBe(expected)
})
