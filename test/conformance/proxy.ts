/**
 * Runs the server scenarios of the conformance suite against one host: directly, through the built proxy, and through
 * two proxies with stdio between them, since the suite itself speaks only HTTP. Any difference exits with 1.
 *
 *     npm run build && node test/conformance/proxy.ts [part of a scenario's name]
 */
import { spawn } from "node:child_process"
import { once } from "node:events"
import { createInterface } from "node:readline"
import { createSessionHost, type SessionHost } from "mcp-sessions/promise"
import { fixture } from "./server/fixture.ts"
import { here, type Result, runSuite } from "./suite.ts"

const BIN = here("../../dist/cli/bin.js")

const OPTIONAL = {
  "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
  "2026-07-28": ["json-schema-2020-12", "http-header-validation"]
}
/** Only the server knows whether an `Mcp-Param-*` header is right, and a pipe has no headers to bring it one. */
const NEEDS_HEADERS = "http-custom-header-server-validation"

const summaryOf = ({ revision, scenario, passed, checks }: Result): string =>
  `${revision} ${scenario} ${passed} ${checks}`

const runAt = async (title: string, url: string, hasHeaders: boolean): Promise<Array<string>> => {
  console.log(`\n${title}`)
  const optional = (revision: keyof typeof OPTIONAL) => [
    ...OPTIONAL[revision],
    ...(hasHeaders && revision === "2026-07-28" ? [NEEDS_HEADERS] : [])
  ]
  return (await runSuite({ side: "server", args: ["--url", url], optional })).map(summaryOf)
}

const runThroughProxy = async (title: string, target: ReadonlyArray<string>): Promise<Array<string>> => {
  // The suite ends few of its sessions.
  const proxy = spawn(process.execPath, [BIN, "proxy", "--listen", "0", "--idle", "10s", ...target], {
    env: { PATH: process.env.PATH }
  })
  try {
    const [line] = await once(createInterface(proxy.stderr), "line")
    return await runAt(title, /http\S+/.exec(line)![0], target[0] !== "--")
  } finally {
    proxy.kill()
    await once(proxy, "exit")
  }
}

const host: SessionHost = await createSessionHost({ server: (connection) => fixture(connection, host.notify) })
try {
  const { url } = await host.listen({ port: 0 })
  const direct = await runAt("Directly", url, true)
  const proxied = [
    ...(await runThroughProxy("From HTTP to HTTP", [url])),
    ...(await runThroughProxy("From HTTP to stdio, and from stdio to HTTP", [
      "--",
      process.execPath,
      BIN,
      "proxy",
      url
    ]))
  ]
  const different = proxied.filter((summary) => !direct.includes(summary))
  console.log(
    `\n${different.length} of ${proxied.length} results differ from the direct ones.\n${different.join("\n")}`
  )
  if (different.length > 0) process.exitCode = 1
} finally {
  await host.shutdown()
}
