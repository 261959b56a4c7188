/** The official client, unchanged, calls server-everything directly and through the built command, across a restart. */
import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { startEverything } from "./everything.ts"

const BIN = fileURLToPath(new URL("../../dist/cli/bin.js", import.meta.url))
const CALLS = 50

const connect = async (url: string): Promise<Client> => {
  const client = new Client({ name: "demo", version: "1.0.0" })
  await client.connect(new StreamableHTTPClientTransport(new URL(url)))
  return client
}

/** How many calls succeed, of those made at once. */
const successes = async (client: Client): Promise<number> => {
  const call = () => client.callTool({ name: "echo", arguments: { message: "hi" } })
  return (await Promise.allSettled(Array.from({ length: CALLS }, call))).filter(({ status }) => status === "fulfilled")
    .length
}

const printRow = (title: string, direct: number | string, proxied: number | string): void =>
  console.log(`  ${title.padEnd(44)}${String(direct).padStart(10)}${String(proxied).padStart(20)}`)

export const proxyDemo = async (): Promise<void> => {
  console.log("THE PROXY, for a client in any language\n")
  const server = await startEverything()
  console.log(`  $ mcp-sessions proxy ${server.url} --listen 0`)
  const proxy = spawn(process.execPath, [BIN, "proxy", server.url, "--listen", "0"], { env: {} })
  const clients: Array<Client> = []
  try {
    const [line] = await once(createInterface(proxy.stderr), "line")
    console.log(`  ${line}\n`)
    for (const url of [server.url, /http\S+/.exec(line)?.[0] ?? assert.fail(line)]) clients.push(await connect(url))
    const step = async (title: string): Promise<void> => {
      const [direct = 0, proxied = 0] = await Promise.all(clients.map(successes))
      printRow(title, direct, proxied)
      assert.equal(proxied, CALLS)
    }

    printRow(`Of the official client's ${CALLS} calls, succeed`, "directly", "through the proxy")
    await step("At first")
    await server.kill()
    await server.start()
    await step("After the server is killed and restarted")
  } finally {
    await Promise.all(clients.map((client) => client.close()))
    if (proxy.kill()) await once(proxy, "exit")
    await server.kill()
  }
}
