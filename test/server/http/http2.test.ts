import { once } from "node:events"
import { type ClientHttp2Stream, connect, constants, createServer } from "node:http2"
import type { AddressInfo } from "node:net"
import type { SessionHost } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually, gate, makeApp, serve } from "../support/app.ts"
import { Wire } from "../support/wire.ts"

/** A host whose `server` factory waits, for its first request, until that request's client has left. */
const serveSlowly = async (options: Partial<SessionHost.Options> = {}) => {
  const [app, building, left] = [makeApp(), gate(), gate()]
  const server: SessionHost.Options["server"] = async (connection) => {
    building.open()
    await left.opened
    return app.server(connection)
  }
  const served = await serve({ server, ...options }, app)
  const node = createServer((request, response) => {
    response.on("close", () => left.open())
    served.host.nodeHandler(request as never, response as never)
  }).listen(0, "127.0.0.1")
  await once(node, "listening")
  const client = connect(`http://127.0.0.1:${(node.address() as AddressInfo).port}`)
  onTestFinished(() => {
    client.destroy()
    node.close()
  })
  const leaver = new Wire(async (request) => {
    const headers = { ":method": "POST", ":path": "/mcp", ...Object.fromEntries(request.headers) }
    const stream: ClientHttp2Stream = client.request(headers).end(await request.text())
    await building.opened
    stream.close(constants.NGHTTP2_CANCEL)
    await left.opened
    await eventually(async () => expect((await served.host.sessions())[0]?.state).not.toBe("opening"))
    return new Response()
  })
  return { ...served, leaver: leaver.in("modern") }
}

describe("a client of HTTP/2 that leaves before its server is built", () => {
  it("keeps no subscription", async () => {
    const { leaver, wire } = await serveSlowly({ maxSubscriptions: 1 })
    const subscribe = (from: Wire) => from.start("subscriptions/listen", { notifications: { toolsListChanged: true } })
    await subscribe(leaver)
    expect((await subscribe(wire.in("modern"))).headers.get("content-type")).toContain("event-stream")
  })

  it("starts no turn", async () => {
    const { leaver, wire, app } = await serveSlowly()
    await leaver.ask("left")
    await wire.in("modern").ask("stayed")
    expect(app.signals).toHaveLength(1)
  })
})
