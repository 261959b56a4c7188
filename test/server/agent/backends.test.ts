/** An agent that the host serves itself must answer as its `McpServer` does, which a factory that wraps it gives. */
import { McpServer } from "@modelcontextprotocol/server"
import fc from "fast-check"
import { type AgentServerOptions, agentServer, type Connection } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { eventually, makeApp, serve } from "../support/app.ts"
import { type Answer, ENVELOPE, INITIALIZE, type Wire } from "../support/wire.ts"

const eras = ["legacy", "modern"] as const
type Era = (typeof eras)[number]

/** The request is the JSON of what to give. */
const run: AgentServerOptions["run"] = async ({ request, progress }) => {
  await progress("one")
  await progress({ progress: 5, total: 10 })
  return request === "big" ? { content: [], _meta: { big: 1n } } : JSON.parse(request)
}

const inEra = (wire: Wire, era: Era) => (era === "legacy" ? wire.open() : wire.in(era))

/** All that a client can see, but for minted ids and the schema library's list of issues. */
const seen = ({ status, headers, messages }: Answer) => ({
  status,
  headers: ["content-type", "cache-control", "x-accel-buffering"].map((name) => headers.get(name)),
  hasSession: headers.has("mcp-session-id"),
  messages: JSON.parse(
    JSON.stringify(messages)
      .replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, "<id>")
      .replace(/"(Invalid [a-z/ ]+): (?:[^"\\]|\\.)*"/g, '"$1"')
  )
})

/** Gives a function that sends the same to both forms, expects the same answer, and gives that answer. */
const bothForms = async (era: Era, multiTurn = false) => {
  const agent = agentServer({ name: "agent", run, multiTurn })
  const wires = await Promise.all(
    [agent, (connection: Connection) => agent(connection)].map(async (server) =>
      inEra((await serve({ server, anonymous: true })).wire, era)
    )
  )
  return async (send: (wire: Wire) => Promise<Answer>) => {
    const [direct, viaSdk] = await Promise.all(wires.map(send))
    expect(seen(direct!)).toEqual(seen(viaSdk!))
    return direct!
  }
}

const call = (result: unknown, more: object = {}) => ({
  name: "agent",
  arguments: { request: JSON.stringify(result) },
  ...more
})

const text = { type: "text", text: "a" }

const REQUESTS: ReadonlyArray<readonly [method: string, params: object]> = [
  ["ping", {}],
  ["server/discover", {}],
  ["tools/list", {}],
  ["tools/list", { cursor: "next" }],
  ["tools/list", { cursor: 1 }],
  ["prompts/list", {}],
  ["logging/setLevel", { level: "info" }],
  ["tasks/list", {}],
  ["no/such", {}],
  ["tools/call", call("a")],
  ["tools/call", call("a", { _meta: { progressToken: 7 } })],
  ["tools/call", call("a", { task: { ttl: 1000 } })],
  ["tools/call", call("a", { requestState: "state", inputResponses: {} })],
  ["tools/call", call("a", { name: "other" })],
  ["tools/call", call({ content: [text], isError: true, _meta: { own: 1 }, extra: 2 })],
  ["tools/call", call({ content: [{ ...text, unknown: 1 }] })],
  ["tools/call", call({ content: [{ type: "hologram" }] })],
  ["tools/call", call({ structuredContent: { a: 1 } })],
  ["tools/call", call({ structuredContent: [1] })],
  ["tools/call", call({ structuredContent: null })],
  ["tools/call", call({ content: [text], structuredContent: 3 })],
  ["tools/call", call({ neither: true })],
  ["tools/call", { name: "agent", arguments: { request: "big" } }],
  ["tools/call", { name: "agent", arguments: { request: "not JSON, so the agent throws" } }],
  ["tools/call", { name: "agent", arguments: { request: '"a"', conversationId: "unknown" } }],
  ["tools/call", { name: "agent", arguments: { request: 1, conversationId: 2 } }],
  ["tools/call", { name: "agent", arguments: [] }],
  ["tools/call", { name: "agent" }],
  ["tools/call", {}]
]

describe.each(eras)("an agent answers as its McpServer does (%s)", (era) => {
  describe.each([false, true])("multiTurn: %s", (multiTurn) => {
    it.each(REQUESTS)("%s %j", async (method, params) => {
      const compare = await bothForms(era, multiTurn)
      expect((await compare((wire) => wire.request(method, params, { id: 1 }))).messages.at(-1).id).toBe(1)
    })
  })

  it("takes a conversationId of null for none", async () => {
    const send = await bothForms(era, true)
    const ask = (conversationId: unknown) => send((wire) => wire.ask('"hi"', { conversationId }, { id: 1 }))
    expect((await ask(null)).result.structuredContent).toEqual({ result: "hi", conversationId: expect.any(String) })
    expect((await ask(1)).result.isError).toBe(true)
  })

  it("whatever the arguments and the result", async () => {
    const compare = await bothForms(era, true)
    const json = fc.jsonValue({ maxDepth: 2 })
    const content = fc.oneof(fc.array(fc.record({ type: fc.constant("text"), text: fc.string() })), json)
    const members = { content, structuredContent: json, isError: fc.oneof(fc.boolean(), json), _meta: json }
    const result = fc.oneof(fc.string(), fc.record(members, { requiredKeys: [] }))
    const given = fc.oneof(fc.record({ request: result.map((value) => JSON.stringify(value)) }), json)
    const isSame = fc.asyncProperty(given, async (args) => {
      await compare((wire) => wire.request("tools/call", { name: "agent", arguments: args }, { id: 1 }))
    })
    await fc.assert(isSame, { seed: 1, numRuns: 400 })
  })
})

describe("an agent answers as its McpServer does", () => {
  it.each(["2024-11-05", "2025-06-18", "2025-11-25", "2026-07-28", "1999", 1])("initialize at %s", async (version) => {
    const compare = await bothForms("modern")
    await compare((wire) =>
      wire.in("legacy").request("initialize", { ...INITIALIZE, protocolVersion: version }, { id: 1 })
    )
  })

  const revision = "io.modelcontextprotocol/protocolVersion"
  const good = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "agent" }

  it.each([
    [200, good, {}],
    [200, { ...good, "mcp-name": "=?base64?YWdlbnQ=?=" }, {}],
    [400, { ...good, "mcp-name": "other" }, {}],
    [400, { ...good, "mcp-method": "tools/list" }, {}],
    [400, { ...good, "mcp-protocol-version": "2025-11-25" }, {}],
    [400, { "mcp-method": "tools/call", "mcp-name": "agent" }, {}],
    [400, good, { [revision]: "2027-01-01" }],
    [400, { ...good, "mcp-protocol-version": "2027-01-01" }, { [revision]: "2027-01-01" }],
    [400, good, { "io.modelcontextprotocol/clientCapabilities": undefined }]
  ])("%i for the headers %j and the envelope %j", async (status, headers, envelope) => {
    const compare = await bothForms("modern")
    const params = call("a", { _meta: { ...ENVELOPE, ...envelope } })
    const answer = await compare((wire) =>
      wire.with(headers).post({ jsonrpc: "2.0", id: 1, method: "tools/call", params })
    )
    expect(answer.status).toBe(status)
  })
})

describe.each(["direct", "wrapped"])("an agent's turn (%s)", (form) => {
  const waiting = async (era: Era, options: object = {}) => {
    const app = makeApp()
    const server = form === "direct" ? app.server : (connection: Connection) => app.server(connection)
    const { host, wire } = await serve({ server, ...options }, app)
    const [client, leaving] = [await inEra(wire, era), new AbortController()]
    const answer = client.ask("wait", {}, { id: "w", signal: leaving.signal })
    await app.isWaiting
    return { app, host, client, leaving, answer }
  }

  it.each(eras)("is aborted when its client cancels, and keeps its conversation until it settles (%s)", async (era) => {
    const { app, host, client, leaving, answer } = await waiting(era)
    if (era === "legacy") await client.cancel("w").then(() => client.close())
    else leaving.abort()
    expect((await answer).messages).toEqual([])
    await eventually(() => expect(app.signals[0]!.reason).toMatchObject({ reason: "cancelled" }))
    expect(app.deleted).toEqual([])
    app.release()
    await eventually(async () => expect(await host.stats()).toMatchObject({ open: 0, deleted: 1 }))
  })

  it.each(eras)("is aborted at shutdown, and its client told that it may have run (%s)", async (era) => {
    const { app, host, answer } = await waiting(era, { drainTimeout: 10 })
    await host.shutdown()
    expect((await answer).error.data).toEqual({ _tag: "OutcomeUnknown", reason: "shutdown" })
    expect(app.signals[0]!.aborted).toBe(true)
  })
})

it.each([
  ["legacy", false],
  ["legacy", true],
  ["modern", false]
] as const)(
  "no McpServer is built for an agent (%s, stateless: %s), but its factory gives one",
  async (era, stateless) => {
    const registered = vi.spyOn(McpServer.prototype, "registerTool")
    onTestFinished(() => registered.mockRestore())
    const app = makeApp()
    const use = async (server: (connection: Connection) => McpServer) => {
      const { wire } = await serve({ server, stateless }, app)
      const client = stateless ? wire : await inEra(wire, era)
      for (const method of ["server/discover", "ping", "tools/list"]) await client.request(method)
      expect((await client.ask("a")).text).toBe("a")
    }
    await use(app.server)
    expect(registered).not.toHaveBeenCalled()
    await use((connection) => app.server(connection))
    expect(registered).toHaveBeenCalled()
  }
)
