/** Python's clients, unchanged, at a Python server that restarts: through the built proxy, and without it. */
import { execFile, spawn } from "node:child_process"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import { describe, expect, it, onTestFinished } from "vitest"
import { BIN, startProxy } from "../cli/support/command.ts"
import { startPuppet } from "../cli/support/puppets.ts"
import { isRunning } from "../support/processes.ts"
import { binOf, skips } from "./support/installed.ts"
import { eventually, scratchFolder, startServer } from "./support/realServer.ts"

const programAt = (name: string): string => fileURLToPath(new URL(`programs/${name}`, import.meta.url))

const serverLine = (transport: string, port = 0): Array<string> => [
  join(binOf("python"), "python"),
  ...[programAt("server.py"), "sdk", transport, String(port), "ledger"]
]

/** `direct` is the server's URL or command line, and `target` the same as the proxy takes it. */
const expectOnlyTheProxiedToSurvive = async (
  direct: string | Array<string>,
  target: Array<string>,
  restart: () => Promise<void>
) => {
  const routes = { direct, http: (await startProxy(target)).url, stdio: [process.execPath, BIN, "proxy", ...target] }
  const cwd = scratchFolder()
  const env = { HOME: cwd, FASTMCP_CHECK_FOR_UPDATES: "off", OPENAI_AGENTS_DISABLE_TRACING: "1" }
  const python = spawn(join(binOf("python"), "python"), [programAt("frameworks.py"), JSON.stringify(routes)], {
    cwd,
    env
  })
  onTestFinished(() => void python.kill())
  let stderr = ""
  python.stderr.on("data", (chunk) => (stderr += chunk))
  const lines = createInterface(python.stdout)[Symbol.asyncIterator]()
  const failedAt = async (step: string): Promise<Array<string>> => {
    python.stdin.write(`${step}\n`)
    const results = Object.entries(JSON.parse((await lines.next()).value ?? expect.fail(stderr)))
    expect(results).toHaveLength(9)
    return results.flatMap(([client, succeeded]) => (succeeded ? [] : client))
  }

  expect(await failedAt("first")).toEqual([])
  for (const step of ["second", "third"]) {
    await restart()
    expect(await failedAt(step)).toEqual(["sdk direct", "fast direct", "agents direct"])
  }
}

describe.skipIf(skips("python"))(
  "the Python SDK's client, FastMCP and OpenAI Agents outlive restarts, only by the proxy",
  () => {
    it("of a server on HTTP", { timeout: 180_000 }, async () => {
      const cwd = scratchFolder()
      const server = await startServer((port) => {
        const [command, ...args] = serverLine("http", port)
        return { command: command!, args, cwd, env: { HOME: cwd } }
      })
      const url = `${server.origin}/mcp`
      await expectOnlyTheProxiedToSurvive(url, [url], () => server.kill().then(server.start))
    })

    it("of a server on stdio", { timeout: 180_000 }, async () => {
      const pids = join(scratchFolder(), "pids")
      const line = ["/bin/sh", "-c", 'echo $$ >> "$0"; exec "$@"', pids, ...serverLine("stdio")]
      await expectOnlyTheProxiedToSurvive(line, ["--", ...line], async () => {
        const running = readFileSync(pids, "utf8").trim().split("\n").map(Number)
        writeFileSync(pids, "")
        for (const pid of running) process.kill(pid, "SIGKILL")
        await eventually(() => expect(running.filter(isRunning)).toEqual([]))
      })
    })
  }
)

it.skipIf(skips("python"))("the recipes for the Python SDK run", async () => {
  const puppet = await startPuppet("http")
  const { url } = await startProxy(puppet.target)
  const section = /## The Python SDK.*?(?=\n## )/s.exec(readFileSync("docs/python.md", "utf8"))![0]
  const code = [...section.matchAll(/```python\n(.*?)```/gs)].map(([, block]) => block).join("\n")
  await promisify(execFile)(join(binOf("python"), "python"), ["-c", code.replace("http://127.0.0.1:8931/mcp", url)])
  expect(puppet.received("tools/call").map(({ message }) => message.params.name)).toEqual(["echo"])
})
