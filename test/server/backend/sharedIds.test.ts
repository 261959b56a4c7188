/** Some clients give every call the same id, also while an earlier one runs. */
import { McpServer as McpServerV1 } from "@modelcontextprotocol/sdk/server/mcp.js"
import { InMemoryTransport, type JSONRPCMessage, McpServer } from "@modelcontextprotocol/server"
import { agentServer } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { z } from "zod"
import { eventually, gate, serve } from "../support/app.ts"
import { type Answer, eventsIn, INITIALIZE, read, type Wire } from "../support/wire.ts"

interface Call {
  readonly signal: AbortSignal
  readonly progress: () => Promise<void>
  readonly finish: () => void
}

const info = { name: "s", version: "1" }
const inputSchema = { request: z.string() }
const progressOf = (message: string) => ({
  method: "notifications/progress" as const,
  params: { progressToken: 1, progress: 1, message }
})

/** A tool whose calls the test steps through, by their argument. They are deaf to aborts. */
const stepped = (sdk: string) => {
  const calls = new Map<string, Call>()
  const servers: Array<McpServer> = []
  const run = async (
    text: string,
    signal: AbortSignal,
    notify: (note: ReturnType<typeof progressOf>) => Promise<void>
  ) => {
    const finished = gate()
    calls.set(text, { signal, progress: () => notify(progressOf(text)), finish: finished.open })
    await finished.opened
    return { content: [{ type: "text" as const, text }] }
  }
  const server = () => {
    if (sdk === "1.x") {
      const made = new McpServerV1(info)
      made.registerTool("agent", { inputSchema }, ({ request }, extra) =>
        run(request, extra.signal, extra.sendNotification)
      )
      return made
    }
    const made = new McpServer(info)
    made.registerTool("agent", { inputSchema: z.object(inputSchema) }, ({ request }, { mcpReq }) =>
      run(request, mcpReq.signal, mcpReq.notify)
    )
    servers.push(made)
    return made
  }
  const start = async (session: Wire, request: string) => {
    const drop = new AbortController()
    const params = { name: "agent", arguments: { request }, _meta: { progressToken: 1 } }
    const answer = session.start("tools/call", params, { id: 1, signal: drop.signal }).then(read)
    await eventually(() => expect(calls.has(request)).toBe(true))
    return { ...calls.get(request)!, answer, drop: () => drop.abort() }
  }
  return { server, servers, start }
}

const heard = ({ messages }: Answer) =>
  messages.map(({ id, params, result }) => params?.message ?? [id, result.content[0].text])

describe.each(["1.x", "2.x"])("calls with one id, to a server of SDK %s", (sdk) => {
  const setUp = async () => {
    const { server, start } = stepped(sdk)
    return { start, session: await (await serve({ server })).wire.open() }
  }

  it("each get their own progress and result, under that id", async () => {
    const { start, session } = await setUp()
    const [a, b, c] = [await start(session, "a"), await start(session, "b"), await start(session, "c")]
    for (const call of [c, a, b]) await call.progress()
    for (const call of [b, a, c]) call.finish()
    expect((await Promise.all([a.answer, b.answer, c.answer])).map(heard)).toEqual([
      ["a", [1, "a"]],
      ["b", [1, "b"]],
      ["c", [1, "c"]]
    ])
  })

  it.each(["before", "after"])("are cancelled only if their POST is dropped too, %s the cancellation", async (when) => {
    const { start, session } = await setUp()
    const [a, b] = [await start(session, "a"), await start(session, "b")]
    if (when === "before") b.drop()
    await session.cancel(1)
    if (when === "after") b.drop()
    await eventually(() => expect([a.signal.aborted, b.signal.aborted]).toEqual([false, true]))
    a.finish()
    expect(heard(await a.answer)).toEqual([[1, "a"]])
  })

  it("are not hit by a cancellation that comes too late for the other", async () => {
    const { start, session } = await setUp()
    const [a, b] = [await start(session, "a"), await start(session, "b")]
    b.finish()
    await b.answer
    await session.cancel(1)
    a.finish()
    expect(heard(await a.answer)).toEqual([[1, "a"]])
  })

  it("hear nothing from a cancelled handler that runs on, and can be cancelled in their turn", async () => {
    const { start, session } = await setUp()
    const a = await start(session, "a")
    await session.cancel(1)
    const b = await start(session, "b")
    await a.progress()
    a.finish()
    await b.progress()
    await session.cancel(1)
    expect([heard(await b.answer), b.signal.aborted]).toEqual([["b"], true])
  })
})

describe("calls with one id", () => {
  it("get no progress that names only a token which both have given", async () => {
    const { server, servers, start } = stepped("2.x")
    const session = await (await serve({ server })).wire.open()
    const stream = await session.raw({ method: "GET" })
    await start(session, "a")
    await servers[0]!.server.notification(progressOf("for a"))
    await start(session, "b")
    await servers[0]!.server.notification(progressOf("for either"))
    await session.close()
    expect(eventsIn(await stream.text()).map(({ params }) => params.message)).toEqual(["for a"])
  })

  it.each(["alone", "in a factory"])("are an agent's turns, in order (%s)", async (form) => {
    const released = gate()
    const agent = agentServer({
      name: "agent",
      run: async ({ request, progress }) => {
        await progress(request)
        await released.opened
        return request
      }
    })
    const session = await (
      await serve({ server: form === "alone" ? agent : (connection) => agent(connection) })
    ).wire.open()
    const start = (request: string) =>
      session.start("tools/call", { name: "agent", arguments: { request }, _meta: { progressToken: 1 } }, { id: 1 })
    const [a, b] = [await start("a"), start("b")]
    expect((await session.request("ping", {}, { id: 1 })).messages).toEqual([{ jsonrpc: "2.0", id: 1, result: {} }])
    released.open()
    expect([heard(await read(a)), heard(await read(await b))]).toEqual([
      ["a", [1, "a"]],
      ["b", [1, "b"]]
    ])
  })

  it("are refused on a transport, where nothing else tells their responses apart", async () => {
    const { host, app } = await serve()
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    const received: Array<JSONRPCMessage> = []
    theirs.onmessage = (message) => void received.push(message)
    await host.connect(ours)
    await theirs.send({ jsonrpc: "2.0", id: 0, method: "initialize", params: INITIALIZE })
    await theirs.send({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name: "agent", arguments: { request: "wait" } }
    })
    await app.isWaiting
    await theirs.send({ jsonrpc: "2.0", id: 1, method: "ping" })
    expect(received.at(-1)).toMatchObject({ id: 1, error: { code: -32600 } })
  })
})
