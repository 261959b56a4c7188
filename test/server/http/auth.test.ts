import { it } from "@effect/vitest"
import { Client, ClientCredentialsProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { ClientCredentialsProvider as ProviderV1 } from "@modelcontextprotocol/sdk/client/auth-extensions.js"
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { McpServer, requireScopes } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import express from "express"
import { agentServer, createSessionPool, Endpoint } from "mcp-sessions/promise"
import { SessionHost } from "mcp-sessions/server"
import { describe, expect, onTestFinished } from "vitest"
import { byHeader, captureLogs, makeApp, serve } from "../support/app.ts"
import { pass } from "../support/clock.ts"
import { listenOnLoopback, serveProtected } from "../support/issuer.ts"
import { INITIALIZE, Wire } from "../support/wire.ts"

const METADATA_PATH = "/.well-known/oauth-protected-resource/mcp"
const NAMES_METADATA = `resource_metadata="https://shop.example${METADATA_PATH}"`

const tokens: Record<string, any> = {
  alice: { principal: "alice", scopes: ["read"] },
  writer: { principal: "alice", scopes: ["write"], clientId: "app", expiresAt: 2 ** 32 },
  bob: { principal: "bob" },
  expired: { principal: "alice", expiresAt: 1 },
  nameless: { scopes: [] },
  inMilliseconds: { principal: "alice", expiresAt: Date.now() },
  timeless: { principal: "alice", expiresAt: Number.NaN }
}
const auth: SessionHost.Auth = {
  resource: "https://shop.example/mcp",
  authorizationServers: ["https://login.example"],
  scopes: ["read", "write"],
  verify: ({ token }) => tokens[token]
}
const bearing = (wire: Wire, token: string): Wire => wire.with({ authorization: `Bearer ${token}` })
const outcome = ({ status, headers }: { status: number; headers: Headers }) => [status, headers.get("www-authenticate")]

describe("auth", () => {
  it("checks the token of every request, and keeps a session for its principal", async () => {
    const { wire, logs } = await serve({ auth })
    expect(outcome(await wire.request("initialize", INITIALIZE))).toEqual([401, `Bearer ${NAMES_METADATA}`])
    const session = await bearing(wire, "alice").open()
    for (const token of ["unknown", "expired"]) {
      const challenge = `Bearer error="invalid_token", ${NAMES_METADATA}`
      expect(outcome(await bearing(session, token).ask("x"))).toEqual([401, challenge])
      expect((await bearing(session, token).close()).status).toBe(401)
    }
    for (const authorization of ["Basic alice", "Bearer", "Bearer alice bob", `Bearer ${"a".repeat(20_000)}`]) {
      expect(outcome(await session.with({ authorization }).ask("x"))).toEqual([401, `Bearer ${NAMES_METADATA}`])
    }
    expect((await bearing(session, "bob").ask("x")).status).toBe(404)
    expect([(await session.with({ authorization: "bearer writer" }).ask("a")).text, logs]).toEqual(["a", []])
  })

  it.each(["nameless", "timeless", "inMilliseconds"])(
    "answers 401 and warns of a bad result of verify: %s",
    async (token) => {
      const { wire, logs } = await serve({ auth })
      expect((await bearing(wire, token).request("initialize", INITIALIZE)).status).toBe(401)
      expect(logs).toEqual([expect.stringContaining("auth.verify gave something other")])
    }
  )

  it.each([
    ["rejects", (error: Error) => Promise.reject(error)],
    ["fails", (error: Error) => Effect.fail(error.message)],
    ["dies", (error: Error) => Effect.die(error)]
  ])("answers 503, and logs no token, if verify %s", async (_, fail) => {
    const { wire, logs } = await serve({ auth: { ...auth, verify: ({ token }) => fail(new Error(`bad ${token}`)) } })
    const { status, headers, error } = await bearing(wire, "s3cret").request("initialize", INITIALIZE)
    expect([status, headers.get("retry-after")]).toEqual([503, "1"])
    expect(logs).toEqual([expect.stringContaining("auth.verify failed")])
    expect(JSON.stringify([logs, error])).not.toContain("s3cret")
  })

  it.effect("answers 503 if verify hangs", () =>
    Effect.gen(function* () {
      const host = yield* SessionHost.make({ server: makeApp().server, auth: { ...auth, verify: () => Effect.never } })
      const answer = bearing(new Wire(host.fetch), "alice").request("initialize", INITIALIZE)
      yield* pass("10 seconds")
      expect((yield* Effect.promise(() => answer)).status).toBe(503)
    }).pipe(Effect.provide(captureLogs().layer))
  )

  it("with anonymous, admits a caller with no token, and not one with a bad token", async () => {
    const { wire } = await serve({ auth, anonymous: true })
    expect((await wire.in("modern").ask("a")).text).toBe("a")
    expect((await bearing(wire, "unknown").in("modern").ask("a")).status).toBe(401)
  })

  it.each(["legacy", "modern"] as const)("gives handlers and scope challenges the authInfo (%s)", async (era) => {
    const server = () => {
      const server = new McpServer({ name: "s", version: "1" })
      server.registerTool("agent", { scopeChallenge: requireScopes("write") }, ({ http }) => ({
        content: [{ type: "text", text: JSON.stringify(http?.authInfo) }]
      }))
      return server
    }
    const wire = bearing(Wire.to((await (await serve({ auth, server })).host.listen({ port: 0 })).url), "alice")
    const client = era === "legacy" ? await wire.open() : wire.in(era)
    const [status, challenge] = outcome(await client.ask("a"))
    expect([status, challenge]).toEqual([403, expect.stringContaining(`scope="write", ${NAMES_METADATA}`)])
    const { principal: _, ...rest } = tokens.writer
    const authInfo = JSON.parse((await bearing(client, "writer").ask("a")).text!)
    expect(authInfo).toMatchObject({ ...rest, token: "writer", resource: auth.resource })
  })

  it.each(["listen", "fetch", "Express"])("serves its metadata to anyone (%s)", async (way) => {
    const { host } = await serve({ auth, server: makeApp().multiTurn })
    const origins = {
      listen: async () => new URL((await host.listen({ port: 0 })).url).origin,
      fetch: async () => "http://localhost",
      Express: () => listenOnLoopback(express().use("/.well-known", host.nodeHandler))
    }
    const url = `${await origins[way]()}${METADATA_PATH}?any`
    const send = (method: string): Promise<Response> =>
      (way === "fetch" ? host.fetch : fetch)(new Request(url, { method, headers: { origin: "https://app.example" } }))
    const response = await send("GET")
    expect(response.headers.get("access-control-allow-origin")).toBe("*")
    expect(await response.json()).toEqual({
      resource: auth.resource,
      authorization_servers: auth.authorizationServers,
      scopes_supported: auth.scopes,
      bearer_methods_supported: ["header"]
    })
    expect([(await send("OPTIONS")).status, (await send("POST")).status]).toEqual([200, 405])
  })

  it("names the metadata in a guard's 403 too", async () => {
    const { wire } = await serve({ auth })
    expect(outcome(await wire.with({ origin: "https://app.example" }).ask("a"))).toEqual([
      403,
      `Bearer ${NAMES_METADATA}`
    ])
  })

  it.each([
    ["auth", { auth, principal: byHeader }],
    ["auth.resource", { auth: { ...auth, resource: "/mcp" } }],
    ["auth.resource", { auth: { ...auth, resource: "https://user:password@shop.example/mcp" } }],
    ["auth.authorizationServers", { auth: { ...auth, authorizationServers: [] } }],
    ["auth.verify", { auth: { ...auth, verify: undefined } }],
    ["auth.audience", { auth: { ...auth, audience: "shop" } }]
  ])("refuses a bad %s", async (option, options) => {
    await expect(serve(options as never)).rejects.toMatchObject({ _tag: "InvalidConfig", option })
  })
})

describe("a client finds the authorization server from a 401, and gets in", () => {
  const info = { name: "test", version: "1.0.0" }
  const server = agentServer({ name: "agent", run: ({ conversation }) => `${conversation.principal}` })
  const credentials = (expectedIssuer: string) => ({ clientId: "app", clientSecret: "secret", expectedIssuer })
  const auto = { versionNegotiation: { mode: "auto" } } as const

  it.each([
    ["1.x", () => new ClientV1(info), TransportV1, ProviderV1],
    ["2.x", () => new Client(info), StreamableHTTPClientTransport, ClientCredentialsProvider],
    ["2.x, revision 2026-07-28", () => new Client(info, auto), StreamableHTTPClientTransport, ClientCredentialsProvider]
  ])("the official client: %s", async (_, make, Transport, Provider) => {
    const { url, issuer } = await serveProtected({ server })
    const client = make()
    const authProvider = new Provider(credentials(issuer)) as never
    await client.connect(new Transport(new URL(url), { authProvider }) as never)
    onTestFinished(() => client.close())
    const { content } = await client.callTool({ name: "agent", arguments: { request: "" } })
    expect(content).toEqual([{ type: "text", text: "alice" }])
  })

  it("our pool", async () => {
    const { url, issuer } = await serveProtected({ server })
    const authProvider = new ClientCredentialsProvider(credentials(issuer))
    const pool = await createSessionPool({ endpoint: Endpoint.http(url), authProvider })
    onTestFinished(() => pool.shutdown())
    expect((await pool.session().callTool("agent", { request: "" })).content).toEqual([{ type: "text", text: "alice" }])
  })
})

describe("principal", () => {
  it("that dies with a defect gives 401, and a warning without the defect's message", async () => {
    const { wire, logs } = await serve({ principal: () => Effect.die(new Error("bad token s3cret")) as never })
    expect(outcome(await wire.ask("a"))).toEqual([401, "Bearer"])
    expect(logs).toEqual([expect.stringMatching(/principal died with a defect \(Error at .*auth\.test\.ts/)])
    expect(logs[0]).not.toContain("s3cret")
  })
})
