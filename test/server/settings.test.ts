import { agentServer, createSessionHost } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { makeApp, serve } from "./support/app.ts"

describe("a host's options", () => {
  const { server, multiTurn } = makeApp()

  it.each([
    ["server", {}],
    ["capacty", { server, capacty: 1 }],
    ["capacity", { server, capacity: 0 }],
    ["idleTimeToLive", { server, idleTimeToLive: "soon" }],
    ["reaper.concurrency", { server, reaper: { concurrency: 0 } }],
    ["conversations.remove", { server, conversations: { remove: () => {} } }],
    ["allowedHosts", { server, allowedHosts: ["https://mcp.example"] }],
    ["principal", { server: multiTurn }],
    ["name", { server: agentServer({ name: "has space", run: () => "" }) }]
  ])("are refused by name: %s", async (option, options) => {
    await expect(createSessionHost(options as never)).rejects.toMatchObject({ _tag: "InvalidConfig", option })
  })

  it("must name owners to listen beyond loopback, and a port in use is a typed failure", async () => {
    const { host } = await serve()
    await expect(host.listen({ port: 0, host: "0.0.0.0" })).rejects.toMatchObject({ option: "principal" })
    const { url } = await host.listen({ port: 0 })
    await expect(host.listen({ port: Number(new URL(url).port) })).rejects.toMatchObject({ reason: "listen" })
    await host.shutdown()
    await expect(fetch(url)).rejects.toThrow()
    await expect(host.listen({ port: 0 })).rejects.toMatchObject({ reason: "shutdown" })
  })
})
