/** The client that the suite runs, once for each scenario: an ordinary user of the built package. */
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { logIn, providerFor } from "./oauth.js"

const MAX_LOGINS = 3

const url = process.argv.at(-1)
const scenario = process.env.MCP_CONFORMANCE_SCENARIO
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}")
const protocol = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION >= "2026-07-28" ? "modern" : "legacy"
const authProvider = scenario.startsWith("auth/") ? providerFor(scenario, context) : undefined

const SAMPLES = { string: "text", number: 2, integer: 2, boolean: true }

const sampleOf = ({ properties = {}, required = [] }) =>
  Object.fromEntries(required.map((name) => [name, SAMPLES[properties[name]?.type] ?? {}]))

const callEveryTool = async (session) => {
  const tools = await session.listTools()
  await Promise.all(tools.map(({ name, inputSchema }) => session.callTool(name, sampleOf(inputSchema))))
}

const listTools = (session) => session.listTools()

const scripts = {
  initialize: listTools,
  "request-metadata": listTools,
  "json-schema-ref-no-deref": listTools,
  "http-standard-headers": async (session) => {
    await callEveryTool(session)
    for (const { uri } of await session.listResources()) await session.readResource(uri)
    for (const { name } of await session.listPrompts()) await session.getPrompt(name)
  },
  "http-custom-headers": async (session) => {
    await session.listTools()
    for (const call of context.toolCalls) await session.callTool(call.name, call.arguments)
  },
  "json-schema-2020-12-preservation": async (session) => {
    const [focal, echo] = await session.listTools()
    await session.callTool(echo.name, { schema: focal.inputSchema })
  }
}

const pool = await createSessionPool({
  endpoint: Endpoint.http(url, { protocol }),
  authProvider,
  handlers: {
    // Fields with a default are left out, for the pool to fill.
    elicitation: ({ params }) => ({ action: "accept", content: sampleOf(params.requestedSchema) }),
    sampling: () => ({ role: "assistant", model: "none", content: { type: "text", text: "text" } }),
    roots: () => ({ roots: [] })
  }
})

const run = async (logins) => {
  try {
    await (scripts[scenario] ?? callEveryTool)(pool.session())
  } catch (error) {
    if (error.reason !== "login-required" || logins === MAX_LOGINS) throw error
    await logIn(authProvider, url, error)
    await run(logins + 1)
  }
}

try {
  await run(0)
} finally {
  await pool.shutdown()
}
