/** A turn's `elicit` and `authInfo`, with the official clients and the pool. `rounds.test.ts` has the exact requests. */
import { Client, InMemoryTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { Effect } from "effect"
import { agentServer, type Connection, createSessionPool, Endpoint, type SessionHost } from "mcp-sessions/promise"
import { AgentServer } from "mcp-sessions/server"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually, gate, serve } from "../support/app.ts"

type Answerer = (params: any, signal: AbortSignal) => any
type Call = (request: string, more?: object, signal?: AbortSignal) => Promise<any>
type Connect = (host: SessionHost, answer?: Answerer, elicitation?: object) => Promise<Call>

const info = { name: "test", version: "1.0.0" }
const urlOf = async (host: SessionHost): Promise<URL> => new URL((await host.listen({ port: 0 })).url)
const callOf = (request: string, more?: object) => ({ name: "agent", arguments: { request, ...more } })

const negotiationOf = (era: "legacy" | "modern") =>
  ({ mode: era === "modern" ? { pin: "2026-07-28" } : "legacy" }) as const

const sdk2 =
  (era: "legacy" | "modern", via: "http" | "transport"): Connect =>
  async (host, answer, elicitation = {}) => {
    const client = new Client(info, {
      versionNegotiation: negotiationOf(era),
      capabilities: answer ? { elicitation } : {}
    })
    if (answer)
      client.setRequestHandler("elicitation/create", ({ params }, { mcpReq }) => answer(params, mcpReq.signal))
    const [near, far] = InMemoryTransport.createLinkedPair()
    if (via === "transport") await host.connect(far)
    await client.connect(via === "http" ? new StreamableHTTPClientTransport(await urlOf(host)) : near)
    onTestFinished(() => client.close())
    return (request, more, signal) => client.callTool(callOf(request, more), signal && { signal })
  }

const sdk1: Connect = async (host, answer, elicitation = {}) => {
  const client = new ClientV1(info, { capabilities: answer ? { elicitation } : {} })
  if (answer) client.setRequestHandler(ElicitRequestSchema, ({ params }, { signal }) => answer(params, signal))
  await client.connect(new TransportV1(await urlOf(host)) as never)
  onTestFinished(() => client.close())
  return (request, more, signal) => client.callTool(callOf(request, more), undefined, signal && { signal })
}

const legacy = { "1.x": sdk1, "2.x, session": sdk2("legacy", "http"), "2.x, transport": sdk2("legacy", "transport") }
const modern = { "2.x, 2026-07-28": sdk2("modern", "http"), "2.x, 2026-07-28, transport": sdk2("modern", "transport") }

const form = (message: string): AgentServer.Question => ({
  message,
  requestedSchema: Object.freeze({
    type: "object",
    properties: { word: { type: "string" as const } },
    required: ["word"]
  })
})
const shout: Answerer = ({ message }) => ({ action: "accept", content: { word: message.toUpperCase() } })
const textOf = async (result: Promise<any>): Promise<string> => (await result).content[0].text

/** Each asks for every word of the request at once, and gives the answers or the reasons why there are none. */
const agents = {
  effect: (started: Array<string>, multiTurn = false) =>
    AgentServer.make({
      name: "agent",
      multiTurn,
      run: ({ request, conversation, elicit }) => {
        started.push(conversation.id)
        const ask = (word: string) =>
          Effect.match(elicit(form(word)), {
            onSuccess: ({ action, content }) => content?.word ?? action,
            onFailure: ({ reason }) => reason
          })
        return Effect.map(Effect.forEach(request.split(" "), ask, { concurrency: "unbounded" }), String)
      }
    }),
  promise: (started: Array<string>, multiTurn = false) =>
    agentServer({
      name: "agent",
      multiTurn,
      run: async ({ request, conversation, elicit }) => {
        started.push(conversation.id)
        const ask = (word: string) =>
          elicit(form(word)).then(
            ({ action, content }) => content?.word ?? action,
            ({ reason }) => reason
          )
        return String(await Promise.all(request.split(" ").map(ask)))
      }
    })
}

describe.each(["direct", "wrapped"])("an agent (%s)", (kind) => {
  const start = (agent: SessionHost.Options["server"], options: Partial<SessionHost.Options> = {}) =>
    serve({
      server: kind === "direct" ? agent : (connection: Connection) => agent(connection),
      anonymous: true,
      ...options
    })

  describe.each(Object.entries({ ...legacy, ...modern }))("with the client %s", (_, connect) => {
    describe.each(["effect", "promise"] as const)("in the %s form", (api) => {
      it.each([false, true])("gets its answers in one run of the turn (multiTurn: %s)", async (multiTurn) => {
        const started: Array<string> = []
        const { host, app, logs } = await start(agents[api](started, multiTurn))
        const deletedMeanwhile: Array<string> = []
        const call = await connect(host, async (params, signal) => {
          await host.drain()
          deletedMeanwhile.push(...app.deleted)
          return params.message === "no" ? { action: "decline" } : shout(params, signal)
        })
        expect(await textOf(call("a no b"))).toBe("A,decline,B")
        expect([started, deletedMeanwhile, logs]).toEqual([app.created, [], []])
        expect(started).toHaveLength(1)
        await eventually(async () => expect(await host.stats()).toMatchObject({ busy: 0 }))
      })

      it("is told that a client cannot be asked", async () => {
        const { host } = await start(agents[api]([]))
        expect(await textOf((await connect(host))("a"))).toBe("unsupported")
      })
    })

    it("is given no content that does not fit its schema", async () => {
      const { host } = await start(agents.effect([]))
      const call = await connect(host, ({ message }) => ({ action: "accept", content: { [message]: 1 } }))
      expect(await textOf(call("word other"))).toBe("failed,failed")
    })

    it("sends the user to a page, if the client has declared that mode", async () => {
      const question = { mode: "url", message: "Pay", url: "https://shop.example/pay" } as const
      const run = async ({ elicit }: any) => (await elicit(question).catch((error: any) => error)) as any
      const { host } = await start(
        agentServer({ name: "agent", run: (turn) => run(turn).then(({ action, reason }) => action ?? reason) })
      )
      const seen: Array<unknown> = []
      const visit: Answerer = (params) => seen.push(params) && { action: "accept" }
      expect(await textOf((await connect(host, visit, { form: {} }))(""))).toBe("unsupported")
      expect(await textOf((await connect(host, visit, { url: {} }))(""))).toBe("accept")
      expect(seen).toMatchObject([question])
    })
  })

  describe.each(Object.entries(legacy))("with the client %s", (_, connect) => {
    it("hears that the client's handler failed", async () => {
      const { host } = await start(agents.promise([]))
      const call = await connect(host, () => Promise.reject(new Error("no screen")))
      expect(await textOf(call("a"))).toBe("failed")
    })

    it("withdraws a question when its signal is aborted", async () => {
      const [giveUp, withdrawn] = [new AbortController(), gate()]
      const { host } = await start(
        agentServer({
          name: "agent",
          run: async ({ elicit }) => {
            // The client of 1.x ignores the cancellation of a request whose id is 0.
            await elicit(form("first"))
            const reason = await elicit(form("second"), { signal: giveUp.signal }).catch(String)
            await withdrawn.opened
            return String(reason)
          }
        })
      )
      const call = await connect(host, (params, signal) => {
        if (params.message === "first") return shout(params, signal)
        signal.addEventListener("abort", () => withdrawn.open())
        giveUp.abort("too slow")
        return new Promise(() => {})
      })
      expect(await textOf(call(""))).toBe("too slow")
    })

    it("stops waiting when the call is cancelled", async () => {
      const [cancel, failure] = [new AbortController(), gate<unknown>()]
      const run = ({ elicit }: any) => elicit(form("a")).catch((error: unknown) => failure.open(error) ?? "")
      const { host } = await start(agentServer({ name: "agent", run }))
      const call = await connect(host, () => new Promise(() => cancel.abort()))
      await expect(call("", {}, cancel.signal)).rejects.toThrow()
      expect(await failure.opened).toMatchObject({ _tag: "ElicitationError" })
      await eventually(async () => expect(await host.stats()).toMatchObject({ busy: 0 }))
    })
  })

  it.each(["legacy", "modern"] as const)("asks the pool's handlers (%s)", async (protocol) => {
    const started: Array<string> = []
    const { host } = await start(agents.effect(started))
    const pool = await createSessionPool({
      endpoint: Endpoint.http(await urlOf(host), { protocol }),
      handlers: { elicitation: ({ params }) => shout(params, new AbortController().signal) }
    })
    onTestFinished(() => pool.shutdown())
    expect([await textOf(pool.session().callTool("agent", { request: "a b" })), started.length]).toEqual(["A,B", 1])
  })

  it.each(["legacy", "modern"] as const)("has the authInfo of each turn's own token (%s)", async (era) => {
    const verify = ({ token }: { token: string }) => ({ principal: "alice", scopes: [`${token}:read`] })
    const { host } = await start(agentServer({ name: "agent", run: ({ authInfo }) => String(authInfo?.scopes) }), {
      auth: { resource: "https://shop.example/mcp", authorizationServers: ["https://login.example"], verify }
    })
    let token = "old"
    const client = new Client(info, { versionNegotiation: negotiationOf(era) })
    await client.connect(
      new StreamableHTTPClientTransport(await urlOf(host), { authProvider: { token: async () => token } })
    )
    onTestFinished(() => client.close())
    expect(await textOf(client.callTool(callOf("")))).toBe("old:read")
    token = "new"
    expect(await textOf(client.callTool(callOf("")))).toBe("new:read")
  })
})
