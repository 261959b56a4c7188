/** What only a real host does with a toolkit: its options, its ways in, and the official clients. */
import { describe, expect, it } from "@effect/vitest"
import * as Sdk2 from "@modelcontextprotocol/client"
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { Server, UriTemplate } from "@modelcontextprotocol/server"
import { Deferred, Effect, Layer, Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"
import fc from "fast-check"
import { AgentServer, SessionHost, ToolkitServer } from "mcp-sessions/server"
import { onTestFinished, vi } from "vitest"
import { uriMatcherOf } from "../../../src/server/internal/toolkit/uriMatcher.ts"
import { captureLogs } from "../support/app.ts"
import { ENVELOPE, Wire } from "../support/wire.ts"
import { hostShop, NOON, Shop } from "./support.ts"

const info = { name: "test", version: "1.0.0" }
const pinned = { versionNegotiation: { mode: { pin: "2026-07-28" } } } as const

type Hosted = Effect.Success<ReturnType<typeof hostShop>>

const inMemory = async ({ host }: Hosted) => {
  const [near, far] = Sdk2.InMemoryTransport.createLinkedPair()
  await Effect.runPromise(host.connect(far))
  return near
}

const overHttp = ({ url }: Hosted) => new Sdk2.StreamableHTTPClientTransport(new URL(url))

const asking = { capabilities: { elicitation: {} } }

const CLIENTS: Record<string, () => [client: any, transport: (hosted: Hosted) => unknown]> = {
  "1.x": () => [new Client1(info), ({ url }) => new Transport1(new URL(url))],
  "2.x": () => [new Sdk2.Client(info, asking), overHttp],
  "2.x at 2026-07-28": () => [new Sdk2.Client(info, { ...asking, ...pinned }), overHttp],
  "2.x on a transport": () => [new Sdk2.Client(info, asking), inMemory],
  "2.x on a transport at 2026-07-28": () => [new Sdk2.Client(info, { ...asking, ...pinned }), inMemory]
}

describe.each([false, true])("an official client (multiTurn: %s)", (multiTurn) => {
  it.live.each(Object.keys(CLIENTS))("%s lists and calls, and no SDK server is built", (name) =>
    Effect.flatMap(hostShop("legacy", multiTurn), (hosted) =>
      Effect.promise(async () => {
        const built = vi.spyOn(Server.prototype, "setRequestHandler")
        onTestFinished(() => built.mockRestore())
        const [client, transportOf] = CLIENTS[name]!()
        if (name !== "1.x") {
          client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { say: "yes" } }))
        }
        await client.connect(await transportOf(hosted))
        // A client that has listed the tools checks each result against its `outputSchema`.
        expect((await client.listTools()).tools).toHaveLength(Object.keys(Shop.tools).length)
        const call = (name: string, args = {}) => client.callTool({ name, arguments: args })
        expect((await call("buy", { item: "tea" })).structuredContent).toMatchObject({ at: NOON.toISOString() })
        expect((await call("price")).structuredContent).toMatchObject({ result: 3 })
        expect((await call("nothing")).isError).toBeUndefined()
        expect((await call("buy", { item: "rum" })).isError).toBe(true)
        expect((await call("buy", { item: 1 })).content[0].text).toContain('at ["item"]')
        const answer = name === "1.x" ? "unsupported" : "yes"
        expect((await call("ask")).structuredContent.result).toEqual([answer, answer])
        expect((await client.readResource({ uri: "shop://items/tea/2" })).contents[0].text).toBe("tea: 6")
        expect((await client.getPrompt({ name: "order", arguments: { item: "tea" } })).messages).toHaveLength(1)
        expect(hosted.events.filter((event) => event === "buy")).toHaveLength(1)
        expect(built).not.toHaveBeenCalled()
        await client.close()
      })
    )
  )
})

const Agent = Toolkit.make(Tool.make("agent", { parameters: Schema.Struct({ request: Schema.String }) }))
const AgentHandlers = Agent.toLayer({ agent: () => Effect.void })

describe("a POST of revision 2026-07-28 gets the status and the code that the SDK gives", () => {
  const revision = "io.modelcontextprotocol/protocolVersion"
  const good = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "agent" }
  const call = (envelope = {}) => {
    const params = { name: "agent", arguments: { request: "a" }, _meta: { ...ENVELOPE, ...envelope } }
    return { jsonrpc: "2.0", id: 1, method: "tools/call", params }
  }
  const { id: _, ...notification } = { ...call(), method: "notifications/cancelled" }

  it.live.each([
    [200, good, call()],
    [200, { ...good, "mcp-name": "=?base64?YWdlbnQ=?=" }, call()],
    [400, { ...good, "mcp-name": "other" }, call()],
    [400, { ...good, "mcp-method": "tools/list" }, call()],
    [400, { ...good, "mcp-protocol-version": "2025-11-25" }, call()],
    [400, { "mcp-method": "tools/call", "mcp-name": "agent" }, call()],
    [400, { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call" }, call()],
    [400, { ...good, "mcp-protocol-version": "2027-01-01" }, call({ [revision]: "2027-01-01" })],
    [400, good, call({ "io.modelcontextprotocol/clientCapabilities": undefined })],
    [400, good, { jsonrpc: "2.0" }],
    [400, good, [call()]],
    [404, { ...good, "mcp-method": "prompts/list" }, { ...call(), method: "prompts/list" }],
    [202, { ...good, "mcp-method": notification.method }, notification]
  ] as const)("%j", ([status, headers, body]) =>
    Effect.gen(function* () {
      const agent = AgentServer.make({ name: "agent", run: () => "" })
      const seen = []
      for (const server of [ToolkitServer.make({ name: "agent", toolkit: Agent }), (given: any) => agent(given)]) {
        const host = yield* SessionHost.make({ server })
        const answer = yield* Effect.promise(() => new Wire(host.fetch).with(headers).post(body))
        seen.push([answer.status, answer.error?.code, answer.messages[0]?.id])
      }
      expect(seen[0]).toEqual(seen[1])
      expect(seen[0]![0]).toBe(status)
    }).pipe(Effect.provide(AgentHandlers))
  )
})

it.live("a subscription is an unknown method, since nothing changes", () =>
  Effect.gen(function* () {
    const wire = new Wire((yield* hostShop("modern")).host.fetch).in("modern")
    const answer = yield* Effect.promise(() => wire.request("subscriptions/listen", { notifications: {} }))
    expect([answer.status, answer.error.code]).toEqual([404, -32601])
  })
)

it.live("a handler knows its principal and authInfo, and has a scope that ends with its call", () =>
  Effect.gen(function* () {
    const seen: Array<unknown> = []
    const agent: any = () =>
      Effect.flatMap(ToolkitServer.current, ({ conversation, authInfo }) =>
        Effect.addFinalizer(() => Effect.sync(() => seen.push(conversation.principal, authInfo?.clientId)))
      )
    const handlers = yield* Layer.build(Agent.toLayer({ agent }))
    const server = ToolkitServer.make({ name: "agent", toolkit: Agent })
    const host = yield* Effect.provide(SessionHost.make({ server }), handlers)
    const mount = { principal: "alice", authInfo: { token: "t", clientId: "app", scopes: [] } }
    yield* Effect.promise(() => new Wire((request) => host.fetch(request, mount)).in("modern").ask("a"))
    expect(seen).toEqual(["alice", "app"])
  })
)

describe("bad options fail the host's construction", () => {
  const only = (options: object) => ({ toolkit: Toolkit.make(Tool.make("agent", options)) })
  const terms = { uri: "shop://terms", name: "terms", content: "" }
  const template = { uriTemplate: "shop://{a}", name: "a", content: () => "" }

  it.effect.each([
    ["tools", { tools: [] }, "unknown option"],
    ["toolkit", { toolkit: {} }, "a Toolkit"],
    ["toolkit", { toolkit: Shop }, 'the tool "buy" cannot be served: it has no handler'],
    ["toolkit", only({ parameters: Schema.String }), "must be an object"],
    ["toolkit", only({ parameters: Schema.Date }), "must be an object"],
    [
      "toolkit",
      { ...only({ success: Schema.Struct({ conversationId: Schema.String }) }), multiTurn: true },
      "reserved"
    ],
    ["principal", { multiTurn: true }, "a multiTurn toolkit"],
    ["resources.0.uri", { resources: [{ ...terms, uri: "terms" }] }, "a URI"],
    ["resources.0.content", { resources: [{ ...terms, content: () => "" }] }, "a string"],
    ["resources.1.uri", { resources: [terms, terms] }, "unique"],
    ["resources.0.uriTemplate", { resources: [{ ...template, uriTemplate: "shop://{a" }] }, "a URI template"],
    ["resources.0.parameters", { resources: [{ ...template, parameters: { b: Schema.String } }] }, "variables"],
    ["prompts.0.content", { prompts: [{ name: "a" }] }, "missing"]
  ] as const)("%j", ([option, options, problem]) =>
    Effect.gen(function* () {
      const server = ToolkitServer.make({ name: "agent", toolkit: Agent, ...(options as object) })
      const error = yield* Effect.flip(SessionHost.make({ server }))
      expect(error).toMatchObject({ _tag: "InvalidConfig", option, message: expect.stringContaining(problem) })
    }).pipe(Effect.provide(AgentHandlers))
  )
})

it.effect("a tool that its caller runs is not offered, and current dies outside a handler", () =>
  Effect.gen(function* () {
    const toolkit = Toolkit.merge(Agent, Toolkit.make(Tool.make("local", { execution: "client" })))
    const host = yield* SessionHost.make({ server: ToolkitServer.make({ name: "agent", toolkit }) })
    const { result } = yield* Effect.promise(() => new Wire(host.fetch).in("modern").request("tools/list"))
    expect(result.tools).toMatchObject([{ name: "agent" }])
    expect(yield* Effect.catchDefect(ToolkitServer.current, Effect.succeed)).toBeInstanceOf(TypeError)
  }).pipe(Effect.provide(AgentHandlers))
)

describe("a URI template", () => {
  it.each(["{a}-{b}-{c}", "{+a}/{b}", "{a}{.b}", "{a}{/b}-", "{a}{?a,b}", "é/{a} {b}"])(
    "%s matches as the SDK's does",
    (text) => {
      const [match, sdk] = [uriMatcherOf(text), new UriTemplate(text)]
      const pieces = fc.constantFrom("x", "-", "-", "/", ".", ",", " ", "%20", "?a=", "&b=", "é/", "%C3%A9/")
      const noise = fc.array(pieces, { minLength: 1, maxLength: 3 }).map((all) => all.join(""))
      const filled = fc.tuple(noise, noise, noise).map(([a, b, c]) => sdk.expand({ a, b, c }))
      const same = fc.property(fc.oneof(noise, filled, filled.map(decodeURIComponent)), (uri) => {
        expect(match(uri)).toEqual(sdk.match(uri) ?? undefined)
      })
      fc.assert(same, { seed: 1, numRuns: 200 })
    }
  )

  it("reads lists, fragments and several variables in one expression", () => {
    expect(uriMatcherOf("a://{x,y}{/all*}{#at}")("a://1,2/3,4#top")).toEqual({
      x: "1",
      y: "2",
      all: ["3", "4"],
      at: "top"
    })
  })

  it("is matched with work that is linear in the URI, however many variables share a segment", () => {
    const uri = `logs://${"-".repeat(200)}/`
    const compared = vi.spyOn(String.prototype, "startsWith")
    const variables = uriMatcherOf("logs://{year}-{month}-{day}")(uri)
    const comparisons = compared.mock.calls.length
    compared.mockRestore()
    expect([variables, comparisons > 0, comparisons < 20 * uri.length]).toEqual([undefined, true, true])
  })

  it.live("gives variables decoded, so that one may hold a slash", () =>
    Effect.gen(function* () {
      const wire = new Wire((yield* hostShop("legacy")).host.fetch)
      const uri = "shop://items/..%2Ftea/1"
      const { result } = yield* Effect.promise(async () => (await wire.open()).request("resources/read", { uri }))
      expect(result.contents[0].text).toBe("../tea: 3")
    })
  )
})

it.live("an agent's finalizer that dies on cancellation is logged", () =>
  Effect.gen(function* () {
    const [{ logs, layer }, started] = [captureLogs(), Deferred.makeUnsafe<void>()]
    const wait = Effect.andThen(Deferred.succeed(started, undefined), Effect.never)
    const server = AgentServer.make({ name: "agent", run: () => Effect.ensuring(wait, Effect.die("no rollback")) })
    const host = yield* Effect.provide(SessionHost.make({ server }), layer)
    yield* Effect.promise(async () => {
      const session = await new Wire(host.fetch).open()
      const asked = session.ask("a", {}, { id: "a" })
      await Effect.runPromise(Deferred.await(started))
      await Promise.all([session.cancel("a"), asked])
      await expect
        .poll(() => logs, { interval: 5, timeout: 4000 })
        .toEqual([expect.stringContaining("being interrupted")])
    })
  })
)
