/**
 * Makes one call as the contender that is named, and prints the microseconds of CPU since the process started.
 *
 *     node start.js CONTENDER URL
 */
const [contender, url] = process.argv.slice(2)
const args = { text: "first" }

const withEffect = async (Effect) => {
  const { Endpoint, SessionPool } = await import("mcp-sessions")
  const call = Effect.flatMap(SessionPool.make({ endpoint: Endpoint.http(url) }), (pool) =>
    Effect.map(pool.session().callTool("echo", args), report)
  )
  await Effect.runPromise(Effect.scoped(call))
}

const withSdk = async ({ Client }, { StreamableHTTPClientTransport }) => {
  const client = new Client({ name: "bench", version: "1.0.0" })
  await client.connect(new StreamableHTTPClientTransport(new URL(url)))
  report(await client.callTool({ name: "echo", arguments: args }))
  await client.close()
}

const contenders = {
  effect: async () => withEffect(await import("effect/Effect")),
  index: async () => withEffect((await import("effect")).Effect),
  promise: async () => {
    const { createSessionPool, Endpoint } = await import("mcp-sessions/promise")
    const pool = await createSessionPool({ endpoint: Endpoint.http(url) })
    report(await pool.session().callTool("echo", args))
    await pool.shutdown()
  },
  sdk1: async () =>
    withSdk(
      await import("@modelcontextprotocol/sdk/client/index.js"),
      await import("@modelcontextprotocol/sdk/client/streamableHttp.js")
    ),
  sdk2: async () => {
    const sdk = await import("@modelcontextprotocol/client")
    await withSdk(sdk, sdk)
  }
}

const report = ({ content: [{ text }] }) => {
  const { user, system } = process.cpuUsage()
  if (text !== args.text) throw new Error("The call got the wrong result")
  console.log(user + system)
}

await contenders[contender]()
