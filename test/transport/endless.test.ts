import { execFile } from "node:child_process"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { json } from "node:stream/consumers"
import { promisify } from "node:util"
import { gzipSync } from "node:zlib"
import { afterAll, assert, beforeAll, describe, it } from "@effect/vitest"
import { bundled } from "../support/bundled.ts"
import { flood, handshake } from "./fixtures/flood.js"

/** By the name of the tool that is called. */
const floods: Record<string, readonly [status: number, type: string, start: string, unit: string]> = {
  json: [200, "application/json", '{"result":"', "x"],
  line: [200, "text/event-stream", "data: ", "x"],
  lines: [200, "text/event-stream", "event: message\n", "data: x\n"],
  error: [400, "text/html", "<html>", "x"]
}

/** About a megabyte that expands to a gigabyte: a gzip body may be a series of compressed parts. */
const expanding = (): Buffer =>
  Buffer.concat([gzipSync('{"result":"'), ...Array(1024).fill(gzipSync("x".repeat(2 ** 20)))])

/** How each flood's response ended: whether all of it was taken. */
const drained = new Map<string, Promise<boolean>>()

const server = createServer(async (request, response) => {
  const message: any = await json(request)
  if (message.method === "initialize" || message.method === "ping") {
    const reply = message.params ? handshake(message) : JSON.stringify({ jsonrpc: "2.0", id: message.id, result: {} })
    return response.setHeader("content-type", "application/json").end(reply)
  }
  if (message.method !== "tools/call") return response.writeHead(202).end()
  if (message.params.name === "compressed") {
    return response.writeHead(200, { "content-type": "application/json", "content-encoding": "gzip" }).end(expanding())
  }
  const [status, type, start, unit] = floods[message.params.name]!
  drained.set(
    message.params.name,
    once(response, "close").then(() => response.writableEnded)
  )
  flood(response.writeHead(status, { "content-type": type }), start, unit)
})

beforeAll(() => once(server.listen(0, "127.0.0.1"), "listening"))
afterAll(() => once(server.close(), "close"))

const callOnce = async (url: string, tool: string): Promise<unknown> => {
  const program = await bundled(new URL("fixtures/callOnce.ts", import.meta.url))
  const args = ["--max-old-space-size=256", program, url, tool]
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 80_000 })
  return JSON.parse(stdout)
}

const urlOfServer = (): string => `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`

const overHttp = async (tool: string): Promise<unknown> => {
  const outcome = await callOnce(urlOfServer(), tool)
  assert.isFalse(await drained.get(tool), "the client must hang up")
  return outcome
}

const TOO_LARGE = { _tag: "InvalidResult", reason: "too-large" }

describe("with a heap of 256 MB and default limits, the pool refuses", () => {
  it("an endless JSON reply", async () => assert.deepStrictEqual(await overHttp("json"), TOO_LARGE))

  it("an event with one endless line", async () => assert.deepStrictEqual(await overHttp("line"), TOO_LARGE))

  it("an event with endless short lines", async () => assert.deepStrictEqual(await overHttp("lines"), TOO_LARGE))

  it("a compressed reply that expands to a gigabyte", async () =>
    assert.deepStrictEqual(await callOnce(urlOfServer(), "compressed"), TOO_LARGE))

  it("an endless error body, by its status", async () =>
    assert.deepStrictEqual(await overHttp("error"), { _tag: "RequestError", reason: "http" }))

  it("an endless stdio line that names the request", async () =>
    assert.deepStrictEqual(await callOnce("stdio", "named"), TOO_LARGE))

  it("an endless stdio line that names no request", async () =>
    assert.deepStrictEqual(await callOnce("stdio", "unnamed"), TOO_LARGE))
})
