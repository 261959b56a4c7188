import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { Effect, Exit, Scope } from "effect"
import type { SessionHost } from "mcp-sessions/server"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually } from "../support/app.ts"
import { eventsIn, type Wire } from "../support/wire.ts"
import { durableMemory, makeTool, replayingHost } from "./support.ts"

const idsIn = (body: string): Array<string> => [...body.matchAll(/^id: (.+)$/gm)].map(([, id]) => id!)

const call = (wire: Wire, request: string): Promise<Response> =>
  wire.start("tools/call", { name: "agent", arguments: { request }, _meta: { progressToken: 1 } })

/** Reads until `text` has come, and then drops the connection. */
const cutAfter = async (response: Response, text: string): Promise<string> => {
  let body = ""
  for await (const chunk of response.body!) {
    body += Buffer.from(chunk)
    if (body.includes(text)) break
  }
  return body
}

const resume = (wire: Wire, id: string): Promise<Response> =>
  wire.raw({ method: "GET", headers: { "last-event-id": id } })

const told = (body: string): Array<string> =>
  eventsIn(body).map(({ params, result, error }) => params?.message ?? result?.content[0].text ?? error.data._tag)

describe.each(["the same host", "another replica"])("a cut stream, resumed on %s", (where) => {
  const start = async (options: Partial<SessionHost.Options> = {}) => {
    const tool = makeTool()
    const scope = Scope.makeUnsafe()
    onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
    const store = where === "the same host" ? undefined : await Effect.runPromise(durableMemory)
    const host = () =>
      Effect.runPromise(Scope.provide(replayingHost({ server: tool.server, ...options }, store), scope))
    const a = (await host()).in("legacy")
    const b = store ? (await host()).in("legacy") : a
    const open = async (revision = "2025-11-25") => (await a.open()).with({ "mcp-protocol-version": revision })
    return { ...tool, a, b, open }
  }

  it("gives the official 1.x client its own events, once each", async () => {
    const { a, b, runs, release } = await start()
    let resumes = 0
    const fetch = async (url: string | URL, init?: RequestInit): Promise<Response> => {
      const request = new Request(url, init)
      request.headers.set("x-user", "alice")
      const isResume = request.headers.has("last-event-id")
      if (isResume && ++resumes === 2) release()
      const response = await (isResume ? b : a).send(request)
      if (!String(init?.body).includes("tools/call")) return response
      return new Response(await cutAfter(response, "first"), response)
    }
    const use = async (request: string): Promise<Array<unknown>> => {
      const client = new Client({ name: "test", version: "1.0.0" })
      onTestFinished(() => client.close())
      await client.connect(new StreamableHTTPClientTransport(new URL(a.url), { fetch }) as never)
      const heard: Array<unknown> = []
      const onprogress = ({ message }: { message?: string | undefined }) => void heard.push(message)
      const { content } = await client.callTool({ name: "agent", arguments: { request } }, undefined, { onprogress })
      return [...heard, (content as Array<{ text: string }>)[0]!.text]
    }
    const requests = ["wait with progress, 1", "wait with progress, 2"]
    expect(await Promise.all(requests.map(use))).toEqual(requests.map((request) => ["first", "second", request]))
    expect([runs.toSorted(), resumes]).toEqual([requests, 2])
  })

  it("is primed for 2025-11-25, replays that stream alone, and then says that there is no more", async () => {
    const { b, open, release } = await start()
    const session = await open()
    const [priming] = idsIn(await cutAfter(await call(session, "wait with progress"), "retry: 500\ndata: \n\n"))
    release()
    await (await call(session, "other progress")).text()
    const body = await (await resume(session.via(b), priming!)).text()
    expect(told(body)).toEqual(["first", "second", "wait with progress"])
    const [first, , last] = idsIn(body)
    expect(told(await (await resume(session.via(b), first!)).text())).toEqual(["second", "wait with progress"])
    expect((await resume(session.via(b), last!)).status).toBe(204)
  })

  it("is not primed for an older client, which resumes from its first message", async () => {
    const { b, open, release } = await start()
    const session = await open("2025-06-18")
    const begun = await cutAfter(await call(session, "wait with progress"), "first")
    expect(begun).not.toMatch(/^data: $/m)
    release()
    expect(told(await (await resume(session.via(b), idsIn(begun)[0]!)).text())).toEqual([
      "second",
      "wait with progress"
    ])
    expect((await call(session, "plain")).headers.get("content-type")).toBe("application/json")
  })

  it("is unknown to another session, and to another principal", async () => {
    const { b, open } = await start()
    const session = await open()
    const [priming] = idsIn(await (await call(session, "secret")).text())
    expect((await resume((await open()).via(b), priming!)).status).toBe(400)
    expect((await resume(session.via(b).with({ "x-user": "bob" }), priming!)).status).toBe(404)
  })

  it("ends with an error if its result was too large to keep", async () => {
    const { b, open, release } = await start({ replay: { maxBytes: 20_000 } })
    const session = await open()
    const batch = ["x".repeat(30_000), "wait"].map((request, id) => ({
      jsonrpc: "2.0",
      id,
      method: "tools/call",
      params: { name: "agent", arguments: { request } }
    }))
    const [priming] = idsIn(await cutAfter(await session.raw({ body: JSON.stringify(batch) }), "xxx"))
    release()
    await eventually(async () =>
      expect(told(await (await resume(session.via(b), priming!)).text())).toEqual(["wait", "OutcomeUnknown"])
    )
  })
})
