import { it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { agentServer } from "mcp-sessions/promise"
import { SessionHost } from "mcp-sessions/server"
import { describe, expect } from "vitest"
import { byHeader, makeApp, serve } from "../support/app.ts"
import { pass } from "../support/clock.ts"
import { eventsIn, INITIALIZE, read, Wire } from "../support/wire.ts"

const { promise } = Effect
const JSON_TYPE = "application/json"
const STREAM_TYPE = "text/event-stream"

const reporter = agentServer({ name: "agent", run: ({ progress }) => progress("half").then(() => "done") })
const call = { name: "agent", arguments: { request: "" }, _meta: { progressToken: 1 } }

const sdkServer = (): McpServer => {
  const server = new McpServer({ name: "s", version: "1" }, { capabilities: { logging: {} } })
  server.registerTool("agent", {}, () => ({ content: [{ type: "text", text: "ran" }] }))
  server.registerTool("asker", {}, async ({ mcpReq }) => {
    const { action } = await mcpReq.elicitInput({ message: "?", requestedSchema: { type: "object", properties: {} } })
    return { content: [{ type: "text", text: action }] }
  })
  return server
}

describe("Accept", () => {
  it.each([
    [JSON_TYPE, JSON_TYPE, JSON_TYPE],
    ["Application/*; q=0.5", JSON_TYPE, JSON_TYPE],
    ["*/*, text/event-stream;q=0", JSON_TYPE, JSON_TYPE],
    [STREAM_TYPE, STREAM_TYPE, STREAM_TYPE],
    ["*/*", JSON_TYPE, STREAM_TYPE],
    [undefined, JSON_TYPE, STREAM_TYPE]
  ])("of %s gets a result as %s, and one with progress as %s", async (accept, plain, withProgress) => {
    const { host } = await serve({ server: reporter })
    const wire = new Wire((request) => {
      if (accept) request.headers.set("accept", accept)
      else request.headers.delete("accept")
      return host.fetch(request)
    })
    for (const client of [await wire.open(), wire.in("modern")]) {
      const answers = [await client.ask(""), await client.request("tools/call", call)]
      expect(answers.map(({ headers, text }) => [headers.get("content-type"), text])).toEqual([
        [plain, "done"],
        [withProgress, "done"]
      ])
    }
  })

  it("of JSON alone gets a batch as an array, and questions on the GET stream", async () => {
    const session = await (await serve({ server: sdkServer })).wire.open()
    const json = session.with({ accept: JSON_TYPE })
    const [batch] = (await json.post([1, 2].map((id) => ({ jsonrpc: "2.0", id, method: "ping" })))).messages
    expect(batch.map(({ id }) => id)).toEqual([1, 2])
    expect((await json.request("tools/call", { name: "asker" })).text).toContain("accepts no stream")
    expect((await json.raw({ method: "GET" })).status).toBe(406)
    const stream = (await session.raw({ method: "GET" })).body!.pipeThrough(new TextDecoderStream())
    const asking = json.request("tools/call", { name: "asker" })
    for await (const chunk of stream) {
      const [question] = eventsIn(chunk)
      if (!question) continue
      await json.post({ jsonrpc: "2.0", id: question.id, result: { action: "decline" } })
      break
    }
    expect((await asking).text).toBe("decline")
  })

  it.effect("of JSON alone still gets JSON after a long silence", () =>
    Effect.gen(function* () {
      const app = makeApp()
      const host = yield* SessionHost.make({ server: app.server, conversations: app.conversations })
      const session = yield* promise(() => new Wire(host.fetch).with({ accept: JSON_TYPE }).open())
      const answer = session.ask("wait")
      yield* pass("1 minute")
      app.release()
      const { headers, text } = yield* promise(() => answer)
      expect([headers.get("content-type"), text]).toEqual([JSON_TYPE, "wait"])
    })
  )
})

describe("an empty object", () => {
  it.each([[null], [[]]])("may be written as %j", async (empty) => {
    const { wire } = await serve({ server: sdkServer })
    const { headers } = await wire.request("initialize", { ...INITIALIZE, capabilities: empty })
    const session = wire.with({ "mcp-session-id": headers.get("mcp-session-id")! })
    expect((await session.post({ jsonrpc: "2.0", method: "notifications/initialized", params: empty })).status).toBe(
      202
    )
    for (const params of [empty, { _meta: empty, cursor: null }]) {
      expect((await session.request("tools/list", params)).result.tools).toHaveLength(2)
    }
    for (const client of [session, wire.in("modern")]) {
      expect((await client.request("tools/call", { name: "agent", arguments: empty })).text).toBe("ran")
    }
    expect((await session.request("tools/list", [1])).status).toBe(400)
  })
})

describe("initialize", () => {
  it("with a dead or foreign id starts a new session", async () => {
    const { wire } = await serve({ principal: byHeader })
    const [dead, live] = [await wire.with({ "x-user": "alice" }).open(), await wire.with({ "x-user": "alice" }).open()]
    await Promise.all([dead.close(), live.ask("a")])
    for (const stale of [dead, live.with({ "x-user": "bob" })]) {
      const fresh = await stale.open()
      expect(fresh.sessionId).not.toBe(stale.sessionId)
      expect((await fresh.ask("x")).text).toBe("x")
    }
    expect((await live.ask("b")).text).toBe("a,b")
  })
})

describe("a new GET stream", () => {
  it("ends the old one, and hears what is sent from then on", async () => {
    const server = sdkServer()
    const session = await Wire.to((await (await serve({ server: () => server })).host.listen({ port: 0 })).url).open()
    const [old, fresh] = [await session.raw({ method: "GET" }), await session.raw({ method: "GET" })]
    expect((await read(old)).messages).toEqual([])
    await server.sendLoggingMessage({ level: "info", data: "heard" })
    await session.close()
    expect((await read(fresh)).messages).toMatchObject([{ params: { data: "heard" } }])
  })

  it.effect("is refused while two readers compete, and never for a proxy that holds each old one", () =>
    Effect.gen(function* () {
      const host = yield* SessionHost.make({ server: makeApp().server })
      const session = yield* promise(() => new Wire(host.fetch).open())
      const statuses = (pauses: ReadonlyArray<number>) =>
        Effect.forEach(pauses, (seconds) =>
          Effect.andThen(
            pass(seconds * 1000),
            promise(async () => (await session.raw({ method: "GET" })).status)
          )
        )
      expect(yield* statuses([0, 30, 30, 30, 30])).toEqual([200, 200, 200, 200, 200])
      expect(yield* statuses([30, 1, 1, 5, 60, 60, 60])).toEqual([200, 200, 409, 409, 409, 409, 409])
      expect(yield* statuses([120])).toEqual([200])
    })
  )
})
