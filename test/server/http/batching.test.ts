import { connect } from "node:net"
import { text } from "node:stream/consumers"
import { expect, it } from "vitest"
import { serve } from "../support/app.ts"
import { Wire } from "../support/wire.ts"

it("answers a client that closes its half of the socket after the request", async () => {
  const { host } = await serve()
  const url = new URL((await host.listen({ port: 0 })).url)
  const { sessionId } = await Wire.to(url.href).open()
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" })
  const head = [`host: ${url.host}`, `mcp-session-id: ${sessionId}`, "content-type: application/json"].join("\r\n")
  const socket = connect(Number(url.port), url.hostname)
  socket.end(`POST /mcp HTTP/1.1\r\n${head}\r\ncontent-length: ${body.length}\r\n\r\n${body}`)
  expect(await text(socket)).toMatch(/^HTTP\/1.1 200.*"result":\{\}/s)
})
