import { spawn } from "node:child_process"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"
import { agentServer } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually, serve } from "../server/support/app.ts"
import { serveProtected } from "../server/support/issuer.ts"
import { binOf, skips } from "./support/installed.ts"

const PROGRAM = fileURLToPath(new URL("programs/client.py", import.meta.url))

const startClient = (scenario: "auth" | "drain", url: string) => {
  const child = spawn(join(binOf("python"), "python"), [PROGRAM, scenario, url])
  onTestFinished(() => void child.kill())
  let stderr = ""
  child.stderr.on("data", (chunk) => (stderr += chunk))
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  const nextLine = async (): Promise<string> => (await lines.next()).value ?? `It ended with: ${stderr}`
  return { stdin: child.stdin, nextLine }
}

describe.skipIf(skips("python"))("the Python SDK's client at a host", () => {
  it("finds the authorization server from a 401, and gets in", async () => {
    const server = agentServer({ name: "agent", run: ({ conversation }) => `${conversation.principal}` })
    expect(await startClient("auth", (await serveProtected({ server })).url).nextLine()).toBe("alice")
  })

  it('keeps its running call through a drain, with refuseWith: "error"', async () => {
    const { host, app } = await serve({ refuseWith: "error", drainTimeout: "1 minute" })
    const { url } = await host.listen({ port: 0 })
    const { stdin, nextLine } = startClient("drain", url)
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await fetch(new URL("/healthz", url))).status).toBe(503))
    stdin.end("\n")
    expect(await nextLine()).toMatch(/^The request did not run\. The server is shutting down/)
    app.release()
    expect(await nextLine()).toBe("wait")
    await stopped
  })
})
