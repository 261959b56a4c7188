import { execFile } from "node:child_process"
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { promisify } from "node:util"
import { it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { describe, expect, onTestFinished } from "vitest"
import { bundled } from "../../support/bundled.ts"
import { eventually, serve } from "../support/app.ts"
import { pass } from "../support/clock.ts"
import { read, Wire } from "../support/wire.ts"

const { promise } = Effect
const MIB = 2 ** 20
const large = AgentServer.make({ name: "agent", run: ({ request }) => "é".repeat(Number(request)) })
const ask = (length: number) => ({ name: "agent", arguments: { request: String(length) } })

/** A server whose tool sends 24 notifications of 1 MiB, and waits for each. */
const makeTalker = (way: "with the call" | "on the GET stream" = "with the call") => {
  const state = { sent: 0 }
  const server = (): McpServer => {
    const server = new McpServer({ name: "s", version: "1" }, { capabilities: { logging: {} } })
    server.registerTool("agent", {}, async ({ mcpReq }) => {
      const message = "x".repeat(MIB)
      for (; state.sent < 24; state.sent++) {
        const params = { progressToken: 1, progress: state.sent, message }
        if (way === "with the call") await mcpReq.notify({ method: "notifications/progress", params })
        else await server.sendLoggingMessage({ level: "info", data: message })
      }
      return { content: [{ type: "text", text: "done" }] }
    })
    return server
  }
  return { state, server }
}

describe("a sender that waits", () => {
  it.each([
    ["socket", "legacy"],
    ["socket", "modern"],
    ["fetch", "legacy"]
  ] as const)("is slowed to its reader's pace (%s, %s)", async (way, era) => {
    const { host, wire: direct } = await serve({ server: makeTalker().server })
    const wire = way === "fetch" ? direct : Wire.to((await host.listen({ port: 0 })).url)
    const { messages, text } = await (era === "legacy" ? await wire.open() : wire.in(era)).ask("")
    expect([messages.slice(0, -1).map(({ params }) => params.progress), text]).toEqual([[...Array(24).keys()], "done"])
  })

  it.effect("is slowed on the GET stream too", () =>
    Effect.gen(function* () {
      const host = yield* SessionHost.make({ server: makeTalker("on the GET stream").server })
      const { url } = yield* host.listen({ port: 0 })
      const session = yield* promise(() => Wire.to(url).open())
      const heard = read(yield* promise(() => session.raw({ method: "GET" })))
      yield* promise(() => session.ask("").then(() => session.close()))
      expect((yield* promise(() => heard)).messages).toHaveLength(24)
    })
  )

  it.effect.each(["stalls", "leaves", "cancels"])("goes on when its reader %s", (what) =>
    Effect.gen(function* () {
      const { server, state } = makeTalker()
      const host = yield* SessionHost.make({ server })
      const session = yield* promise(() => new Wire(host.fetch).open())
      const response = yield* promise(() => session.start("tools/call", { name: "agent" }, { id: 1 }))
      yield* pass("29 seconds")
      expect(state.sent).toBeLessThan(3)
      if (what === "leaves") yield* promise(() => response.body!.cancel())
      if (what === "cancels") yield* promise(() => session.cancel(1))
      yield* pass(what === "stalls" ? "1 second" : 0)
      expect(state.sent).toBe(24)
    })
  )
})

describe("a large reply", () => {
  it.effect("reaches a slow reader whole, and is dropped for one that has stopped", () =>
    Effect.gen(function* () {
      const wire = new Wire((yield* SessionHost.make({ server: large })).fetch).in("modern")
      const slow = yield* promise(() => wire.start("tools/call", ask(MIB / 4)))
      const stopped = yield* promise(() => wire.start("tools/call", ask(MIB)))
      const [reader, chunks] = [slow.body!.getReader(), [] as Array<Uint8Array>]
      for (let chunk = yield* promise(() => reader.read()); !chunk.done; chunk = yield* promise(() => reader.read())) {
        chunks.push(chunk.value)
        yield* pass("20 seconds")
      }
      const body = Buffer.concat(chunks)
      expect(body.length).toBe(Number(slow.headers.get("content-length")))
      expect(JSON.parse(body.toString()).result.content[0].text).toBe("é".repeat(MIB / 4))
      yield* promise(() => expect(stopped.text()).rejects.toThrow("too far behind"))
    })
  )

  it.effect("loses its socket when the client never reads", () =>
    Effect.gen(function* () {
      const host = yield* SessionHost.make({ server: large, stateless: true })
      let outgoing: ServerResponse | undefined
      const server = createServer((incoming, response) => {
        outgoing = response
        host.nodeHandler(incoming, response)
      })
      onTestFinished(() => void server.close().closeAllConnections())
      yield* promise(() => new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve)))
      const { port } = server.address() as AddressInfo
      const options = { host: "127.0.0.1", port, method: "POST", headers: { "content-type": "application/json" } }
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: ask(16 * MIB) })
      const unread = yield* promise(
        () => new Promise<IncomingMessage>((resolve) => request(options, resolve).end(body))
      )
      unread.on("error", () => {})
      // The kernel's buffers take the first part, and each piece that they take starts the deadline anew.
      for (let round = 0; round < 100 && !outgoing?.destroyed; round++) yield* pass("30 seconds")
      yield* promise(() =>
        eventually(() => expect([outgoing?.destroyed, outgoing?.writableEnded]).toEqual([true, false]))
      )
    })
  )

  it("waits for its reader outside the heap", async () => {
    const program = await bundled(new URL("../support/largeReplies.ts", import.meta.url))
    const { stdout } = await promisify(execFile)(process.execPath, ["--max-old-space-size=160", program])
    expect(stdout.trim()).toBe("64 whole")
  })
})
