import { execFile } from "node:child_process"
import { getEventListeners } from "node:events"
import { promisify } from "node:util"
import { Client } from "@modelcontextprotocol/client"
import { Effect } from "effect"
import { createSessionPool, Endpoint, type Session, type SessionPool } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { bundled } from "../support/bundled.ts"
import { never, until as untilEffect } from "../support/pool.ts"
import { connect, kinds, NOWHERE } from "./support/clients.ts"
import { startServer } from "./support/servers.ts"

const until = (condition: () => boolean | Promise<boolean>) => Effect.runPromise(untilEffect(condition))
const failure = (promise: Promise<unknown>): Promise<any> =>
  promise.then(
    () => expect.unreachable(),
    (error) => error
  )
const accept = (name: string) => ({ action: "accept", content: { name } }) as const

const setUp = async (era?: "legacy" | "modern", options: Partial<SessionPool.Options> = {}) => {
  const server = await startServer(era)
  const another = async (more: Partial<SessionPool.Options> = {}) => {
    const pool = await createSessionPool({ endpoint: Endpoint.http(server.url), logger: () => {}, ...options, ...more })
    onTestFinished(pool.shutdown)
    return pool
  }
  const pool = await another()
  return { server, pool, another, session: pool.session({ principal: "alice" }) }
}

describe.each(kinds)("the SDK $sdk client over $over", (kind) => {
  describe.each(["legacy", "modern"] as const)("with a %s server", (era) => {
    it("sees the server's name, instructions, tools and results", async () => {
      const { session } = await setUp(era)
      const { client, text, call, errors } = await connect(kind, session)
      expect(client.getServerVersion()).toMatchObject({ name: era })
      expect(client.getInstructions()).toBe("Be kind")
      expect("logging" in client.getServerCapabilities()).toBe(era === "legacy")
      expect((await client.listTools()).tools.map(({ name }) => name)).toContain("primes")
      expect(await text("echo", "hé\n😀")).toBe("hé\n😀")
      expect(await text("primes")).toBe("[2,3]")
      expect(await call("fail")).toMatchObject({ isError: true, content: [{ text: "No luck" }] })
      expect(await client.ping()).toEqual({})
      expect(errors).toEqual([])
    })

    it("gets its own progress and results beside another client with the same ids", async () => {
      const { session } = await setUp(era)
      const clients = await Promise.all([connect(kind, session), connect(kind, session)])
      const seen = await Promise.all(
        clients.map(async ({ text }, n) => {
          const steps: Array<string> = []
          const onprogress = ({ progress, message }) => steps.push(`${message}${progress}`)
          steps.push(await text("steps", "ab"[n], { onprogress }))
          return steps.join(" ")
        })
      )
      expect(seen).toEqual(["a1 a2 a3 a", "b1 b2 b3 b"])
    })

    it("cancels its own call on the server, and not another client's with the same id", async () => {
      const { server, session } = await setUp(era)
      const [a, b] = await Promise.all([connect(kind, session), connect(kind, session)])
      const stop = new AbortController()
      const cancelled = failure(a.text("wait", "a", { signal: stop.signal }))
      const other = b.text("wait", "b")
      await until(() => server.waiting.size === 2)
      stop.abort()
      await cancelled
      await until(() => server.cancelled.length > 0)
      server.waiting.get("b")!()
      expect(await other).toBe("b")
      expect(server.cancelled).toEqual(["a"])
    })

    it("answers only the questions of its own call", async () => {
      const { session } = await setUp(era)
      let asked = 0
      const as = (name: string) =>
        connect(kind, session, {
          elicitation: async ({ message }) => {
            asked++
            await until(() => asked === 2)
            return accept(`${name} for ${message}`)
          }
        })
      const [a, b] = await Promise.all([as("Ada"), as("Bob")])
      expect(await Promise.all([a.text("greet", "a"), b.text("greet", "b")])).toEqual([
        "Hello, Ada for a",
        "Hello, Bob for b"
      ])
    })

    it("answers sampling and roots", async () => {
      const { session } = await setUp(era)
      const { text } = await connect(kind, session, {
        sampling: () => ({ role: "assistant", model: "none", content: { type: "text", text: "A poem" } }),
        roots: () => ({ roots: [{ uri: "file:///poems" }] })
      })
      expect(await text("consult")).toBe("A poem in file:///poems")
    })

    it("hears that a list has changed", async () => {
      const { session } = await setUp(era)
      const { heard, call } = await connect(kind, session)
      // The pool opens its own stream to the server in the background.
      await until(async () => (await call("change")) && heard.length > 0)
      expect(heard[0]).toBe("notifications/tools/list_changed")
    })

    it("gets a server's own error with its code and data", async () => {
      const { session } = await setUp(era)
      const { client } = await connect(kind, session)
      const error = await failure(client.readResource({ uri: "test://secret" }))
      expect([error.code, error.data]).toEqual([4711, { table: "secrets" }])
      expect(error.message).toContain("Database connection-closed")
    })
  })

  it("shakes hands and closes without the server knowing, so state outlives it", async () => {
    const { server, session } = await setUp()
    for (const expected of ["1", "2", "3"]) {
      const { text, close, errors } = await connect(kind, session)
      expect(await text("count")).toBe(expected)
      await close()
      await session.info()
      expect(errors).toEqual([])
    }
    const methods = server.seen.map(({ method }) => method).filter((method) => method !== "GET")
    expect(methods).toEqual(["initialize", "notifications/initialized", "tools/call", "tools/call", "tools/call"])
  })

  it("declares its capabilities to the server as they are", async () => {
    const { server, session } = await setUp()
    const declared = {
      elicitation: { form: {}, url: {} },
      roots: { listChanged: true },
      experimental: { acme: { v: 1 } }
    }
    await connect(kind, session, { elicitation: () => accept("Ada"), roots: () => ({ roots: [] }) }, declared)
    expect(server.sent("initialize")[0]!.params.capabilities).toMatchObject(declared)
  })

  it("tells the server that its roots have changed, and is asked for them between calls", async () => {
    const { server, session } = await setUp()
    let roots = [{ uri: "file:///a" }, { uri: "file:///secret" }]
    const { client, call } = await connect(
      kind,
      session,
      { roots: () => ({ roots }) },
      { roots: { listChanged: true } }
    )
    await call("count")
    const [{ server: real }] = server.sessions.values()
    const asked = new Promise((resolve) =>
      real!.server.setNotificationHandler("notifications/roots/list_changed", async () =>
        resolve(await real!.server.listRoots())
      )
    )
    roots = roots.slice(0, 1)
    await client.sendRootsListChanged()
    expect(await asked).toEqual({ roots: [{ uri: "file:///a" }] })
  })

  it("gets a server's error in the server's own words, without credentials", async () => {
    const { server, session } = await setUp("legacy", { headers: () => ({ authorization: "Bearer hunter2" }) })
    const { call } = await connect(kind, session)
    const error = { code: 4711, message: `No table for hunter2\n${"x".repeat(400)}`, data: { table: "t" } }
    server.divert = (method) =>
      method === "tools/call" ? Response.json({ jsonrpc: "2.0", id: null, error }) : undefined
    const { code, message, data } = await failure(call("count"))
    expect([code, message.replace(/^MCP error 4711: /, ""), data]).toEqual([
      4711,
      error.message.replace("hunter2", "***"),
      error.data
    ])
  })

  it("goes on when the server forgets the session", async () => {
    const { server, session } = await setUp("legacy")
    const { text, errors } = await connect(kind, session, { elicitation: () => accept("Ada") })
    expect([await text("count"), await text("count")]).toEqual(["1", "2"])
    server.sessions.clear()
    expect([await text("count"), await text("greet", "Who?")]).toEqual(["1", "Hello, Ada"])
    expect(errors).toEqual([])
  })

  it("does not hide a loss between two calls with onLost: fail", async () => {
    const { server, pool, session } = await setUp("legacy", { onLost: "fail" })
    const { text } = await connect(kind, session)
    await until(async () => (await text("count")) !== "" && server.sent("GET").length > 0)
    const [{ transport }] = server.sessions.values()
    server.sessions.clear()
    await transport.close()
    await until(async () => (await pool.stats()).totals.lost === 1)
    expect((await failure(text("count"))).data).toMatchObject({ _tag: "SessionTerminated" })
  })

  it("does not hide a loss that its changed roots meet first, with onLost: fail", async () => {
    const { server, pool, session } = await setUp("legacy", { onLost: "fail" })
    const roots = () => ({ roots: [] })
    const { client, text } = await connect(kind, session, { roots }, { roots: { listChanged: true } })
    await text("count")
    server.sessions.clear()
    await client.sendRootsListChanged()
    await until(async () => (await pool.stats()).totals.lost === 1)
    expect((await failure(text("count"))).data).toMatchObject({ _tag: "SessionTerminated" })
    expect(await text("count")).toBe("1")
  })

  it("opens no session of its own to listen on without pooling", async () => {
    const { server, pool, session } = await setUp("legacy", { pooling: false })
    await (await connect(kind, session)).text("count")
    await pool.shutdown()
    expect(server.sent("initialize")).toHaveLength(2)
  })

  it("works on an attached session", async () => {
    const { server, session, another } = await setUp()
    await session.callTool("count")
    const attached = (await another()).session({ sessionId: (await session.info()).sessionId! })
    const { client, text } = await connect(kind, attached)
    expect((await client.listTools()).tools).not.toEqual([])
    expect(await text("count")).toBe("2")
    expect(server.sent("initialize")).toHaveLength(1)
  })

  it("gets a failure of the pool as a JSON-RPC error with its tag", async () => {
    const { server, session, pool } = await setUp("legacy", { retry: never })
    const { call } = await connect(kind, session)
    const refusedWith = (status: number, headers = {}) => {
      server.divert = (method) => (method === "tools/call" ? new Response("No", { status, headers }) : undefined)
      return failure(call("count"))
    }
    expect(await refusedWith(502)).toMatchObject({ code: -32603, data: { _tag: "OutcomeUnknown", status: 502 } })
    expect(server.sent("tools/call")).toHaveLength(1)
    expect((await refusedWith(401)).data).toEqual({ _tag: "Unauthorized", reason: "unauthenticated", status: 401 })
    expect((await refusedWith(429, { "retry-after": "3" })).data).toMatchObject({
      _tag: "Unavailable",
      retryAfter: 3000
    })
    await pool.shutdown()
    expect((await failure(call("count"))).data).toEqual({ _tag: "PoolClosed", reason: "shutdown" })
    expect((await failure(connect(kind, session))).data._tag).toBe("PoolClosed")
  })

  it("cancels its calls in flight when it closes, and nobody else's", async () => {
    const { server, session } = await setUp()
    const [a, b] = await Promise.all([connect(kind, session), connect(kind, session)])
    const [closed, other] = [failure(a.text("wait", "a")), b.text("wait", "b")]
    await until(() => server.waiting.size === 2)
    await a.close()
    await closed
    await until(() => server.cancelled.length > 0)
    server.waiting.get("b")!()
    expect([await other, server.cancelled]).toEqual(["b", ["a"]])
  })

  it("is told when a question is no longer wanted", async () => {
    const { session } = await setUp()
    const stop = new AbortController()
    let question: AbortSignal | undefined
    const { call } = await connect(kind, session, {
      elicitation: (_, signal) => {
        question = signal
        stop.abort()
        return new Promise(() => {})
      }
    })
    await failure(call("greet", "Who?", { signal: stop.signal }))
    await until(() => question!.aborted)
    expect(question!.aborted).toBe(true)
  })

  it("leaves to the pool's handlers the questions that it cannot answer", async () => {
    const { session } = await setUp("legacy", { handlers: { elicitation: () => accept("Pool") } })
    expect(await (await connect(kind, session)).text("greet", "Who?")).toBe("Hello, Pool")
  })

  it("does not keep its session from eviction by staying open", async () => {
    const { server, pool, session } = await setUp("legacy", { capacity: 1 })
    const alice = await connect(kind, session)
    await alice.call("count")
    await pool.session({ principal: "bob" }).callTool("count")
    expect(server.sent("DELETE")).toHaveLength(1)
    expect(await alice.text("count")).toBe("1")
  })
})

it("keeps no forgotten client in memory, and lets Node exit with clients open", async () => {
  const { url } = await startServer()
  const program = ["--expose-gc", await bundled(new URL("support/forgetful.ts", import.meta.url)), url]
  const { stdout, stderr } = await promisify(execFile)(process.execPath, program, { timeout: 80_000 })
  expect([stdout.trim(), stderr]).toEqual(["0 of 12 left", ""])
})

describe("fetch", () => {
  const post = (session: Session, message: object, init: RequestInit = {}) =>
    session.fetch(NOWHERE, { method: "POST", body: JSON.stringify({ jsonrpc: "2.0", ...message }), ...init })
  const callOf = (name: string, text?: string) => ({
    id: 0,
    method: "tools/call",
    params: { name, arguments: { text } }
  })
  const json = async (response: Promise<Response>): Promise<any> => (await response).json()
  const shakeHands = async (session: Session, capabilities = {}) => {
    const response = await post(session, { id: 0, method: "initialize", params: { capabilities } })
    return { headers: { "mcp-session-id": response.headers.get("mcp-session-id")! } }
  }

  it("answers a failure with HTTP 200, in words that Mastra does not take for a broken connection", async () => {
    const { server, session } = await setUp("legacy", { retry: never })
    await session.ping()
    const words =
      "Not connected, ECONNREFUSED, fetch failed, connection refused, Connection closed, TypeError: terminated"
    server.divert = () => new Response(words, { status: 403 })
    const response = await post(session, callOf("count"))
    const { error }: any = await response.json()
    expect([response.status, error.data._tag]).toEqual([200, "Unauthorized"])
    expect(error.message).toContain("HTTP-403: Not-connected")
    for (const alarm of [...words.split(", "), "HTTP 403"]) expect(error.message).not.toMatch(new RegExp(alarm, "i"))
  })

  it("keeps the cause of a failed hook to itself", async () => {
    const { session } = await setUp("legacy", { headers: () => Promise.reject({ password: "hunter2" }) })
    const { error } = await json(post(session, callOf("count")))
    expect(error.data).toEqual({ _tag: "HookError", reason: "headers" })
    expect(error.message).not.toContain("hunter2")
  })

  it("sends on the framework's own headers and meta, and refuses a credential without a principal", async () => {
    const { server, pool, session } = await setUp()
    const headers = { ...(await shakeHands(session)).headers, authorization: "Bearer a", "x-tenant": "t" }
    await post(session, { id: 1, method: "tools/call", params: { name: "count", _meta: { mine: 1 } } }, { headers })
    const [sent] = server.sent("tools/call")
    expect(Object.fromEntries(sent.headers)).toMatchObject({
      ...headers,
      "mcp-session-id": [...server.sessions.keys()][0]
    })
    expect(sent.params._meta.mine).toBe(1)
    const { error } = await json(post(pool.session(), callOf("count"), { headers }))
    expect(error.data).toEqual({ _tag: "RequestError", reason: "identity" })
  })

  it("works when each message takes a new handle", async () => {
    const { pool } = await setUp()
    const fetch: Session["fetch"] = (url, init) => pool.session({ principal: "alice" }).fetch(url, init)
    const { text } = await connect(kinds[0], { fetch } as Session, { elicitation: () => accept("Ada") })
    expect(await text("greet", "Who?")).toBe("Hello, Ada")
  })

  it("takes an answer only from the client that was asked", async () => {
    const { session } = await setUp()
    const [asked, other] = [
      await shakeHands(session, { elicitation: {} }),
      await shakeHands(session, { elicitation: {} })
    ]
    const events = (await post(session, callOf("greet", "Who?"), asked)).body!.pipeThrough(new TextDecoderStream())
    const reader = events.getReader()
    const next = async () => JSON.parse((await reader.read()).value!.split("data: ")[1])
    const { id } = await next()
    await post(session, { id, result: accept("Stranger") }, other)
    await post(session, { id, result: accept("Ada") }, asked)
    expect((await next()).result.content[0].text).toBe("Hello, Ada")
  })

  it("cancels a call whose signal aborts, and leaves no listener on the signal", async () => {
    const { server, session } = await setUp()
    const stop = new AbortController()
    await Promise.all(Array.from({ length: 20 }, () => post(session, callOf("count"), { signal: stop.signal })))
    const waiting = failure(post(session, callOf("wait", "a"), { signal: stop.signal }))
    await until(() => server.waiting.size === 1)
    expect(getEventListeners(stop.signal, "abort")).toHaveLength(1)
    stop.abort("Enough")
    expect(await waiting).toBe("Enough")
    await until(() => server.cancelled.length === 1)
  })

  it("fails the body of a streamed reply whose signal aborts", async () => {
    const { session } = await setUp()
    const stop = new AbortController()
    const asked = { ...(await shakeHands(session, { elicitation: {} })), signal: stop.signal }
    const body = failure((await post(session, callOf("greet", "Who?"), asked)).text())
    stop.abort("Enough")
    expect(await body).toBe("Enough")
  })

  it("gives a reader that falls far behind its result, without the progress that it missed", async () => {
    const { server, session, pool } = await setUp()
    await session.ping()
    const event = (message: object) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`
    server.divert = () => {
      const { progressToken: id } = server.seen.at(-1)!.params._meta
      const progress = event({
        method: "notifications/progress",
        params: { progressToken: id, progress: 1, message: "x".repeat(2 ** 20) }
      })
      const body = progress.repeat(24) + event({ id, result: { content: [{ type: "text", text: "done" }] } })
      return new Response(body, { headers: { "content-type": "text/event-stream" } })
    }
    const response = await post(session, {
      id: 1,
      method: "tools/call",
      params: { name: "count", _meta: { progressToken: 1 } }
    })
    await until(async () => (await pool.stats()).busy === 0)
    const events = (await response.text()).trim().split("\n\n")
    expect(events.at(-1)).toContain("done")
    expect(events.length).toBeLessThan(20)
  })

  it("stops a client's notifications at its DELETE", async () => {
    const { session } = await setUp()
    const [stays, leaves] = [await shakeHands(session), await shakeHands(session)]
    const stop = new AbortController()
    const [heard, unheard] = await Promise.all(
      [stays, leaves].map((client) => session.fetch(NOWHERE, { ...client, signal: stop.signal }))
    )
    await session.fetch(NOWHERE, { ...leaves, method: "DELETE" })
    const reader = heard!.body!.pipeThrough(new TextDecoderStream()).getReader()
    await reader.read()
    let isHeard = false
    void reader.read().then(() => (isHeard = true))
    await until(
      async () =>
        (await Promise.all([leaves, stays].map((client) => post(session, callOf("change"), client)))) && isHeard
    )
    stop.abort()
    expect(await unheard!.text()).not.toContain("list_changed")
  })

  it("gives no id to a client whose handshake failed", async () => {
    const { session, pool } = await setUp()
    await pool.shutdown()
    expect((await shakeHands(session)).headers["mcp-session-id"]).toBeNull()
  })

  it("takes a Request, and refuses what is not one message", async () => {
    const { session } = await setUp()
    const body = JSON.stringify(callOf("echo", "hi"))
    expect((await json(session.fetch(new Request(NOWHERE, { method: "POST", body })))).result.content[0].text).toBe(
      "hi"
    )
    for (const bad of ["", "{", "{}", `[${body}]`]) {
      expect((await session.fetch(NOWHERE, { method: "POST", body: bad })).status).toBe(400)
    }
    expect((await session.fetch(NOWHERE)).status).toBe(405)
  })
})

describe("transport", () => {
  it("refuses a client that is pinned to 2026-07-28", async () => {
    const { session } = await setUp("modern")
    const client = new Client({ name: "pinned", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } })
    await expect(client.connect(session.transport())).rejects.toThrow("2026-07-28")
  })

  it("refuses what is not a message, and everything once it is closed", async () => {
    const transport = (await setUp()).session.transport()
    await expect(transport.send([])).rejects.toThrow("one JSON-RPC message")
    await transport.close()
    await expect(transport.send({ id: 1, method: "ping" })).rejects.toThrow("closed")
  })

  it("answers two requests of one id, lets a cancellation reach neither, and cancels both when it closes", async () => {
    const { server, session } = await setUp()
    const transport = session.transport()
    const replies: Array<any> = []
    transport.onmessage = (message) => void replies.push(message)
    const wait = (text: string) =>
      transport.send({ id: 1, method: "tools/call", params: { name: "wait", arguments: { text } } })
    await Promise.all(["a", "b", "c"].map(wait))
    await until(() => server.waiting.size === 3)
    await transport.send({ method: "notifications/cancelled", params: { requestId: 1 } })
    server.waiting.get("b")!()
    await until(() => replies.length === 1)
    expect([replies[0].id, replies[0].result.content[0].text, server.cancelled]).toEqual([1, "b", []])
    await transport.close()
    await until(() => server.cancelled.length === 2)
  })

  it("keeps a lease's calls on its one session", async () => {
    const { server, pool } = await setUp()
    const lease = await pool.lease()
    const { text, call } = await connect(kinds[3], lease)
    expect(await text("count")).toBe("1")
    server.sessions.clear()
    expect((await failure(call("count"))).data).toMatchObject({ _tag: "SessionTerminated", completedCalls: 1 })
    await lease.release()
  })
})
