/** Runs every recipe, or those named as arguments, against a real server. Exits with 1 if a claim is false. */
import assert from "node:assert/strict"
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { inspect } from "node:util"
import { createSessionHub, createSessionPool, Endpoint } from "mcp-sessions/promise"
import type { Recipe } from "./recipe.ts"

// The frameworks read these as they load.
Object.assign(process.env, {
  OPENAI_AGENTS_DISABLE_TRACING: "1",
  MASTRA_TELEMETRY_DISABLED: "1",
  LANGSMITH_TRACING: "false",
  LANGCHAIN_TRACING_V2: "false",
  OTEL_SDK_DISABLED: "true"
})

const recipes: Record<string, () => Promise<{ readonly connect: Recipe }>> = {
  sdk1: () => import("./sdk1.ts"),
  sdk2: () => import("./sdk2.ts"),
  "ai-sdk": () => import("./ai-sdk.ts"),
  langchain: () => import("./langchain.ts"),
  "openai-agents": () => import("./openai-agents.ts"),
  mastra: () => import("./mastra.ts"),
  adk: () => import("./adk.ts")
}

const startServer = (port: number): Promise<{ readonly child: ChildProcess; readonly port: number }> =>
  new Promise((resolve, reject) => {
    const child = fork(new URL("server.ts", import.meta.url), [String(port)])
    child.once("exit", (code) => reject(new Error(`The server exited with code ${code}`)))
    child.once("message", (port) => resolve({ child, port: Number(port) }))
  })

const kill = async (child: ChildProcess): Promise<void> => {
  if (child.kill("SIGKILL")) await once(child, "exit")
}

/** Each framework wraps results and errors in its own way, so look for the text. */
const textOf = (outcome: Promise<unknown>): Promise<string> =>
  outcome.then((value) => inspect(value, { depth: 6 }), String)

const claim = async (what: string, outcome: Promise<unknown>, expected: RegExp): Promise<void> => {
  const text = await textOf(outcome)
  assert.match(text, expected, `False: ${what}. Got ${text}`)
  console.log(`  ✓ ${what}`)
}

const prove = async (connect: Recipe): Promise<void> => {
  let server = await startServer(0)
  const url = `http://127.0.0.1:${server.port}/mcp`
  const pool = await createSessionPool({ endpoint: Endpoint.http(url), logger: () => {} })
  try {
    const alice = { session: pool.session({ principal: "alice" }), url }
    const first = await connect(alice)
    await first.call("count")
    await claim("the server's state is kept between calls", first.call("count"), /value=2\b/)
    await first.close()

    const client = await connect(alice)
    await claim("and from one client to the next", client.call("count"), /value=3\b/)
    await claim("all on one session", client.call("sessions"), /value=1\b/)

    const bob = await connect({ session: pool.session({ principal: "bob" }), url })
    await claim("another user has other state", bob.call("count"), /value=1\b/)
    await bob.close()

    await claim("a lost reply is reported", client.call("cut"), /The call may have run/)
    await claim("and its call is not repeated", client.call("count"), /value=5\b/)

    await kill(server.child)
    server = await startServer(server.port)
    await claim("the same client works after the server is killed and restarted", client.call("count"), /value=1\b/)
    await client.close()
  } finally {
    await pool.shutdown()
    await kill(server.child)
  }
}

/** The AI SDK's one client, over two servers. */
const proveHub = async (): Promise<void> => {
  const servers = [await startServer(0), await startServer(0)] as const
  const urlOf = ({ port }: { readonly port: number }): string => `http://127.0.0.1:${port}/mcp`
  const hub = await createSessionHub({
    servers: { a: { url: urlOf(servers[0]) }, b: { url: urlOf(servers[1]) } },
    logger: () => {}
  })
  try {
    const { connect } = await import("./ai-sdk.ts")
    const client = await connect({ session: hub.session({ principal: "alice" }), url: "http://hub.invalid" })
    await client.call("a__count")
    await claim("one client reaches both servers", client.call("b__count"), /value=1\b/)
    await kill(servers[1].child)
    await claim("and one goes on when the other is killed", client.call("a__count"), /value=2\b/)
    await client.close()
  } finally {
    await hub.shutdown()
    await Promise.all(servers.map(({ child }) => kill(child)))
  }
}

for (const name of process.argv.length > 2 ? process.argv.slice(2) : [...Object.keys(recipes), "hub"]) {
  console.log(name)
  try {
    const load = recipes[name]
    if (name === "hub") await proveHub()
    else if (load) await prove((await load()).connect)
    else assert.fail(`No such recipe. They are ${Object.keys(recipes).join(", ")} and hub.`)
  } catch (error) {
    console.error(error)
    process.exitCode = 1
  }
}
