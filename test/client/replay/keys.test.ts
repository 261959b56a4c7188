/** The pool's half of replay, against real hosts behind a front that a test can make misbehave. */
import { once } from "node:events"
import { createServer, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { text } from "node:stream/consumers"
import { agentServer, createSessionHost, createSessionPool, Endpoint, type SessionPool } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { ASK, formatKey, KEY } from "../../../src/protocol/replay.ts"

interface Seen {
  readonly method: string
  readonly key: string | undefined
  readonly authorization: string | undefined
}

/** `lose`: the request does not reach the host. `cut`: it does, and its reply does not come back.
 * `silence`: the same, on a connection that stays open. */
type Fate = "lose" | "cut" | "silence" | number | undefined

const cutAtFirstByte = (response: ServerResponse): void => {
  const cut = (): ServerResponse => response.destroy()
  Object.assign(response, { flushHeaders: cut, write: cut, end: cut })
}

describe.each(["legacy", "modern"] as const)("a pool and a host with replay (%s)", (protocol) => {
  const start = async (options: Partial<SessionPool.Options> = {}) => {
    const runs: Array<string> = []
    const server = agentServer({
      name: "pay",
      run: async ({ request, elicit }) => {
        runs.push(request)
        const requestedSchema = { type: "object", properties: {} } as const
        return request === "ask" ? (await elicit({ message: "Sure?", requestedSchema })).action : request
      }
    })
    const newHost = async (replay: boolean) => {
      const host = await createSessionHost({ server, replay, logger: () => {} })
      onTestFinished(() => host.shutdown())
      return host
    }
    const seen: Array<Seen> = []
    const front = { hosts: [await newHost(true)], fateOf: (_: Seen): Fate => undefined }
    const listener = createServer(async (request, response) => {
      const body = await text(request)
      const { method = "", params } = JSON.parse(body || "{}")
      const post = { method, key: params?._meta?.[KEY], authorization: request.headers.authorization }
      const isOfCall = method === "tools/call" || method === ASK
      const fate = isOfCall && seen.push(post) ? front.fateOf(post) : undefined
      if (fate === "lose") return void response.destroy()
      if (typeof fate === "number") return void response.writeHead(fate, { "retry-after": "0" }).end()
      if (fate === "silence") Object.assign(response, { flushHeaders() {}, write: () => true, end() {} })
      if (fate === "cut") cutAtFirstByte(response)
      front.hosts[seen.length % front.hosts.length]!.nodeHandler(request, response, { parsedBody: body })
    })
    await once(listener.listen(0, "127.0.0.1"), "listening")
    const url = `http://127.0.0.1:${(listener.address() as AddressInfo).port}/mcp`
    const pool = await createSessionPool({
      endpoint: Endpoint.http(url, { protocol, listen: false }),
      logger: () => {},
      requestTimeout: "10 seconds",
      ...options
    })
    onTestFinished(async () => {
      await pool.shutdown()
      listener.close().closeAllConnections()
    })
    const session = pool.session({ principal: "alice" })
    await session.ping()
    const pay = (request: string, more = {}): Promise<string> =>
      session.callTool("pay", { request }, more).then(
        ({ content }) => (content[0] as { text: string }).text,
        ({ _tag }) => _tag
      )
    /** Each POST, with its key numbered by first appearance. */
    const story = (): Array<string> => {
      const keys = [...new Set(seen.map(({ key }) => key).filter(Boolean))]
      return seen.map(({ method, key }) => `${method === ASK ? "ask" : "call"} ${key ? keys.indexOf(key) + 1 : "-"}`)
    }
    const meet = (...fates: Array<Fate>): void => {
      front.fateOf = () => fates.shift()
    }
    return { runs, front, newHost, session, seen, pay, story, meet }
  }

  it("asks after a cut, keeps its key through a refusal, and takes another only after 'did not run'", async () => {
    const { pay, story, meet, runs } = await start()
    meet(503, "lose", "lose", 502, undefined, "cut", 429)
    expect(await pay("a")).toBe("a")
    expect(story()).toEqual(["call 1", "call 1", "ask 1", "ask 1", "ask 1", "call 2", "ask 2", "ask 2"])
    expect(runs).toEqual(["a"])
  })

  it("asks on another connection before it gives up on one that is silent", async () => {
    const { pay, story, meet, runs } = await start({ requestTimeout: "2 seconds" })
    meet("silence")
    expect([await pay("a"), story(), runs]).toEqual(["a", ["call 1", "ask 1"], ["a"]])
  })

  it("sends no key with a call that is safe to repeat, and never passes on one that it was given", async () => {
    const { pay, story, session, seen } = await start()
    await pay("a", { idempotent: true })
    const given = formatKey("log", 1, crypto.randomUUID())
    const params = { name: "pay", arguments: { request: "b" }, _meta: { [KEY]: given } }
    await session.request("tools/call", params, { idempotent: true })
    await session.request("tools/call", params)
    expect(story()).toEqual(["call -", "call -", "call 1"])
    expect(seen[2]!.key).not.toBe(given)
  })

  it("asks its user once, though each reply is cut once", async () => {
    let questions = 0
    const elicitation = () => {
      questions++
      return { action: "accept" as const, content: {} }
    }
    const { pay, story, front, runs } = await start({ handlers: { elicitation } })
    front.fateOf = ({ method }) => (method === ASK ? undefined : "cut")
    expect([await pay("ask"), questions, runs]).toEqual(["accept", 1, ["ask"]])
    expect(story()).toEqual(protocol === "modern" ? ["call 1", "ask 1", "call 2", "ask 2"] : ["call 1", "ask 1"])
  })

  it("asks with renewed credentials", async () => {
    let token = 1
    const options = { headers: () => ({ authorization: `Bearer ${token}` }), onUnauthorized: () => void token++ }
    const { pay, front, runs } = await start(options)
    front.fateOf = ({ method, authorization }) =>
      method !== ASK ? "cut" : authorization === "Bearer 1" ? 401 : undefined
    expect([await pay("a"), runs]).toEqual(["a", ["a"]])
  })

  it("says that the outcome is unknown if its ask is refused, or is never answered", async () => {
    const { pay, front, meet, runs } = await start()
    for (const status of [400, 404, 405]) {
      meet("cut", status)
      expect(await pay(`${status}`)).toBe("OutcomeUnknown")
    }
    front.fateOf = ({ method }) => (method === ASK ? 503 : "lose")
    expect(await pay("never", { timeout: 1000 })).toBe("OutcomeUnknown")
    expect(runs).toEqual(["400", "404", "405"])
  })

  it("follows its host to a new log, and to none", async () => {
    const { pay, story, front, newHost, runs, seen } = await start()
    for (const replay of [true, false]) {
      front.hosts = [await newHost(replay)]
      seen.length = 0
      expect(await pay(`${replay}`)).toBe(`${replay}`)
      expect([story()[0], story().at(-1)?.endsWith("-")]).toEqual(["call 1", !replay])
    }
    expect(runs).toEqual(["true", "false"])
  })

  if (protocol !== "modern") return

  it("goes without a key where replicas share no log", async () => {
    const { pay, story, front, newHost } = await start()
    front.hosts.push(await newHost(true))
    expect(await pay("a")).toBe("a")
    expect(story()).toEqual(["call 1", "call 2", "call 3", "call 4", "call -"])
  })
})
