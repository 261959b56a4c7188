import { get } from "node:http"
import { ProtocolError, Server } from "@modelcontextprotocol/server"
import { createSessionPool, Endpoint, type SessionHost } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { byHeader, eventually, serve } from "../support/app.ts"
import { type Answer, INITIALIZE, Wire } from "../support/wire.ts"

const refusedWith = ({ status, headers, messages }: Answer) => [
  status,
  headers.get("mcp-sessions-refused"),
  messages.map(({ id, error }) => `${id} ${error?.data?._tag}`)
]
const ping = (id: number) => ({ jsonrpc: "2.0", id, method: "ping" })

describe('refuseWith: "error"', () => {
  it.each(["socket", "fetch"])("answers each request during a drain with its own id (%s)", async (way) => {
    const { host, app, wire: direct } = await serve({ refuseWith: "error", drainTimeout: "1 minute" })
    const wire = way === "fetch" ? direct : Wire.to((await host.listen({ port: 0 })).url)
    const session = await wire.open()
    const running = session.ask("wait")
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await wire.request("initialize", INITIALIZE)).status).toBe(503))
    const modern = wire.in("modern")
    for (const answer of [
      await session.ask("a", {}, { id: 0 }),
      await modern.ask("a", {}, { id: 0 }),
      await modern.request("subscriptions/listen", { notifications: {} }, { id: 0 })
    ]) {
      expect(refusedWith(answer)).toEqual([200, "503", ["0 Unavailable"]])
      expect([answer.headers.get("retry-after"), answer.error.message]).toEqual([
        "1",
        expect.stringMatching(/shutting/)
      ])
    }
    expect(refusedWith(await session.post([ping(1), ping(2)]))).toEqual([
      200,
      "503",
      ["1 Unavailable", "2 Unavailable"]
    ])
    expect((await session.raw({ method: "GET" })).status).toBe(503)
    app.release()
    expect((await running).text).toBe("wait")
    await stopped
    expect(refusedWith(await session.via(direct).post(ping(3)))).toEqual([200, "503", ["3 Unavailable"]])
    expect((await session.via(direct).raw({ body: "{" })).status).toBe(503)
  })

  it("covers a refusal that comes before the body is read, and leaves other statuses alone", async () => {
    const principal = ({ request }: { request: Request }) => {
      if (request.headers.has("x-flood"))
        throw new Response("slow down", { status: 429, headers: { "retry-after": "7" } })
      return byHeader({ request })
    }
    const { host } = await serve({ refuseWith: "error", principal })
    const wire = Wire.to((await host.listen({ port: 0 })).url)
    const session = await wire.with({ "x-user": "alice" }).open()
    const flooding = session.with({ "x-flood": "1" })
    const answer = await flooding.post(ping(1))
    expect([refusedWith(answer), answer.headers.get("retry-after")]).toEqual([[200, "429", ["1 Unavailable"]], "7"])
    expect((await flooding.cancel(1)).status).toBe(429)
    expect((await session.with({ "x-user": "bob" }).post(ping(1))).status).toBe(404)
    expect((await wire.post(ping(1))).status).toBe(401)
  })

  it("covers a turn that finds no room", async () => {
    const { app } = await serve()
    const { wire } = await serve({ refuseWith: "error", server: app.multiTurn, anonymous: true, capacity: 1 }, app)
    const session = await wire.open()
    await session.ask("a")
    expect(refusedWith(await session.ask("b", {}, { id: 1 }))).toEqual([200, "503", ["1 Unavailable"]])
  })
})

describe.each(["legacy", "modern"] as const)('our pool at a host with refuseWith: "error" (%s)', (era) => {
  const sessionAt = async (host: SessionHost) => {
    const endpoint = Endpoint.http((await host.listen({ port: 0 })).url, { protocol: era })
    const pool = await createSessionPool({ endpoint })
    onTestFinished(() => pool.shutdown())
    return pool.session()
  }

  it.each([429, 503])("repeats a call that was refused in place of %i", async (status) => {
    let refusals = 0
    const principal = ({ request }: { request: Request }): string => {
      if (request.headers.has("x-refusable") && refusals++ === 0) {
        throw new Response("busy", { status, headers: { "retry-after": "0" } })
      }
      return "alice"
    }
    const { host, app } = await serve({ refuseWith: "error", principal })
    const session = await sessionAt(host)
    await session.listTools()
    const { content } = await session.callTool("agent", { request: "a" }, { headers: { "x-refusable": "1" } })
    expect([content, refusals, app.signals.length]).toEqual([[{ type: "text", text: "a" }], 2, 1])
  })

  it("does not repeat a call whose tool fails with the same error", async () => {
    let runs = 0
    const server = (): Server => {
      const server = new Server({ name: "s", version: "1" }, { capabilities: { tools: {} } })
      server.setRequestHandler("tools/list", () => ({ tools: [] }))
      server.setRequestHandler("tools/call", () => {
        runs++
        throw new ProtocolError(-32603, "The request did not run.", { _tag: "Unavailable", status: 503 })
      })
      return server
    }
    const session = await sessionAt((await serve({ refuseWith: "error", server })).host)
    await expect(session.callTool("agent")).rejects.toMatchObject({ _tag: "RequestError", data: { status: 503 } })
    expect(runs).toBe(1)
  })
})

describe("/healthz", () => {
  it("needs no credential, takes any Host, and is 503 during a drain", async () => {
    const { host, app, wire } = await serve({ principal: byHeader, drainTimeout: "1 minute" })
    const url = new URL("/healthz?probe", (await host.listen({ port: 0 })).url)
    const probe = () =>
      new Promise((resolve, reject) => {
        get(url, { headers: { host: "pod.example" } }, (response) => resolve(response.resume().statusCode)).on(
          "error",
          reject
        )
      })
    expect(await probe()).toBe(200)
    const running = wire.with({ "x-user": "alice" }).in("modern").ask("wait")
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect(await probe()).toBe(503))
    app.release()
    await Promise.all([running, stopped])
  })
})
