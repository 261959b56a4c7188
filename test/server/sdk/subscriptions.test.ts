import { describe, expect, it } from "vitest"
import { byHeader, eventually, makeApp, serve } from "../support/app.ts"
import { read, Wire } from "../support/wire.ts"

const subscribe = (wire: Wire): Promise<Response> =>
  wire.in("modern").start("subscriptions/listen", { notifications: { toolsListChanged: true } }, { id: "sub" })

/** Subscribes until it is refused. */
const takeAll = async (wire: Wire): Promise<Array<Response>> => {
  const streams: Array<Response> = []
  while (streams.length < 2000) {
    const response = await subscribe(wire)
    if (response.headers.get("content-type")?.includes("event-stream")) streams.push(response)
    else break
  }
  return streams
}

it("closes the server of a subscription once", async () => {
  const app = makeApp()
  let closes = 0
  const { host, wire } = await serve({
    server: (connection) => Object.assign(app.server(connection), { close: async () => void closes++ })
  })
  await (await subscribe(wire)).body!.cancel()
  await host.shutdown()
  expect(closes).toBe(1)
})

describe("maxSubscriptions", () => {
  it("gives a principal at most half of what the others leave, and says so once", async () => {
    const { wire, logs } = await serve({ principal: byHeader, maxSubscriptions: 8 })
    const taken: Array<number> = []
    for (const user of "abcde") taken.push((await takeAll(wire.with({ "x-user": user }))).length)
    expect(taken).toEqual([4, 2, 1, 1, 0])
    const { status, messages } = await read(await subscribe(wire.with({ "x-user": "a" })))
    expect([status, messages]).toEqual([
      200,
      [{ jsonrpc: "2.0", id: "sub", error: { code: -32603, message: "Subscription limit reached" } }]
    ])
    expect(logs).toEqual([expect.stringContaining("maxSubscriptions is 8")])
  })

  it.each(["fetch", "listen"])("frees the place of a subscriber who leaves, under %s", async (mount) => {
    const { host, wire } = await serve({ principal: byHeader, maxSubscriptions: 4 })
    const mounted = mount === "fetch" ? wire : new Wire(fetch, (await host.listen({ port: 0 })).url)
    const alice = mounted.with({ "x-user": "alice" })
    for (const stream of await takeAll(alice)) await stream.body!.cancel()
    await eventually(async () => expect(await takeAll(alice)).toHaveLength(2))
  })

  it("holds callers without a principal to the total alone, which may exceed the SDK's own", async () => {
    expect(await takeAll((await serve({ maxSubscriptions: 1030 })).wire)).toHaveLength(1030)
  })
})
