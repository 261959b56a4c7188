import { describe, expect, it } from "vitest"
import { eventually, startProxy } from "./support/command.ts"
import { ELICITATION, logLine, notification, PROGRESS, scripted, startPuppet } from "./support/puppets.ts"
import { connected, ENVELOPE, HELLO, HttpClient } from "./support/rawClient.ts"

const updated = (uri: string) => notification("notifications/resources/updated", { uri })
const CHANGED = notification("notifications/tools/list_changed")

const listening = async (url: string, headers?: Record<string, string>) =>
  (await new HttpClient(url, "legacy", headers).open()).listen()

const twoSharing = async (transport: "http" | "stdio") => {
  const puppet = await startPuppet(transport)
  const { url } = await startProxy(["--mode", "shared", ...puppet.target])
  return { puppet, url, alice: await listening(url), bob: await listening(url) }
}

/** Whatever was sent to the client before this has arrived after it. */
const caughtUp = async (client: HttpClient): Promise<void> => {
  await client.call(scripted({ later: [CHANGED] }))
  await client.request("flush")
  await client.hear("notifications/tools/list_changed")
}

describe.each(["http", "stdio"] as const)("clients that share a session over %s", (transport) => {
  it("have one handshake, the proxy's own, with the clients that have no session", async () => {
    const { puppet, url, alice, bob } = await twoSharing(transport)
    const replies = await Promise.all(
      [alice, bob, new HttpClient(url, "modern")].map((client) => client.request("ping/x", {}, 1))
    )
    expect(new Set(replies.map(({ result }) => result.server)).size).toBe(1)
    expect(puppet.received("initialize").map(({ message }) => message.params.clientInfo.name)).toEqual(["mcp-sessions"])
    expect((await new HttpClient(url).request("initialize", HELLO)).result.instructions).toBe("Obey.")
    expect(await alice.end()).toBe(200)
    expect((await bob.call()).result.server).toBe(replies[0]!.result.server)
  })

  it("get none of each other's progress, questions or log lines", async () => {
    const { puppet, alice, bob } = await twoSharing(transport)
    const _meta = { progressToken: 7 }
    const held = bob.call({ ...scripted({ hold: true }), _meta })
    await eventually(() => expect(puppet.received("tools/call")).toHaveLength(1))
    const { result } = await alice.call({
      ...scripted({ say: [PROGRESS, logLine("hers")], ask: ELICITATION, later: [logLine("nobody's")] }),
      _meta
    })
    await caughtUp(bob)
    await held

    expect(bob.heard.map(({ message }) => message.method)).toEqual(["notifications/tools/list_changed"])
    expect(alice.paramsOf("notifications/progress")).toEqual([{ progress: 1, progressToken: 7 }])
    // A pipe does not say which call a line or a question is about.
    expect(alice.paramsOf("notifications/message").map(({ data }) => data)).toEqual(
      transport === "http" ? ["hers"] : []
    )
    expect(Object.keys(JSON.parse(result.answer))).toContain(transport === "http" ? "result" : "error")
  })

  it("are asked a question when no other has a call running, unless they have not declared that they can be", async () => {
    const { url, alice } = await twoSharing(transport)
    const answerOf = async (client: HttpClient) =>
      JSON.parse((await client.call(scripted({ ask: ELICITATION }))).result.answer)
    expect((await answerOf(alice)).result.action).toBe("accept")
    const mute = await new HttpClient(url).open({ ...HELLO, capabilities: {} })
    expect([(await answerOf(mute)).error.code, mute.heard]).toEqual([-32601, []])
  })

  it("keep their own subscriptions", async () => {
    const { puppet, alice, bob } = await twoSharing(transport)
    for (const client of [alice, bob]) await client.request("resources/subscribe", { uri: "a://both" })
    await alice.request("resources/subscribe", { uri: "a://hers" })
    await alice.request("resources/unsubscribe", { uri: "a://both" })
    await alice.call(scripted({ later: [updated("a://both"), updated("a://hers")] }))
    await caughtUp(alice)
    await bob.hear("notifications/tools/list_changed")
    expect([alice, bob].map((each) => each.paramsOf("notifications/resources/updated"))).toEqual([
      [{ uri: "a://hers" }],
      [{ uri: "a://both" }]
    ])
    expect(puppet.received("resources/unsubscribe")).toEqual([])

    await bob.end()
    await eventually(() =>
      expect(puppet.received("resources/unsubscribe").map(({ message }) => message.params.uri)).toEqual(["a://both"])
    )
  })
})

it("a question is not put to the one client that is calling, while another's cancelled call may still be running", async () => {
  const { puppet, alice, bob } = await twoSharing("stdio")
  alice.request("slow", { script: '{"hold":true}' }, "doomed").catch(() => {})
  await eventually(() => expect(puppet.received("slow")).toHaveLength(1))
  await alice.notify("notifications/cancelled", { requestId: "doomed" })
  const { result } = await bob.call(scripted({ ask: ELICITATION }))
  expect([JSON.parse(result.answer).error.code, bob.heard]).toEqual([-32603, []])
})

it("clients that share a session keep their own log levels", async () => {
  const { puppet, alice, bob } = await twoSharing("http")
  await alice.request("logging/setLevel", { level: "error" })
  await bob.request("logging/setLevel", { level: "debug" })
  for (const client of [alice, bob])
    await client.call(scripted({ say: [logLine("small", "debug"), logLine("big", "error")] }))
  const heard = [alice, bob].map((client) => client.paramsOf("notifications/message").map(({ data }) => data))
  expect(heard).toEqual([["big"], ["small", "big"]])
  expect(puppet.received("logging/setLevel").map(({ message }) => message.params.level)).toEqual(["debug"])
})

describe("a client's headers", () => {
  const headersOf = async (puppet: Awaited<ReturnType<typeof startPuppet>>, client: HttpClient) => {
    await client.call()
    return puppet.received("tools/call").at(-1)!.headers!
  }

  it("reach the server only if they are named, and never replace the operator's", async () => {
    const puppet = await startPuppet("http")
    const flags = ["--forward-header", "X-Tenant", "--forward-header", "X-Own", "--header", "X-Own: operator"]
    const { url } = await startProxy([...flags, ...puppet.target])
    const client = await listening(url, {
      "x-tenant": "one",
      "x-own": "client",
      "x-other": "1",
      authorization: "Bearer a",
      cookie: "c=1"
    })
    const headers = await headersOf(puppet, client)
    expect(headers).toMatchObject({ "x-tenant": "one", "x-own": "operator" })
    expect(["x-other", "authorization", "cookie"].filter((name) => name in headers)).toEqual([])
    delete client.headers["x-tenant"]
    expect(await headersOf(puppet, client)).not.toHaveProperty("x-tenant")
    expect(puppet.sessions()).toHaveLength(1)
  })

  it.each(["session", "shared"])(
    "a change of token keeps the client's session, and a refusal its challenge (%s)",
    async (mode) => {
      const challenge = 'Bearer error="invalid_token", resource_metadata="https://example.com/metadata"'
      const puppet = await startPuppet("http", {
        intercept: ({ authorization }, response) =>
          authorization === "Bearer expired" &&
          Boolean(response.writeHead(401, { "www-authenticate": challenge }).end())
      })
      const { url } = await startProxy(["--mode", mode, "--forward-header", "authorization", ...puppet.target])
      const client = await listening(url, { authorization: "Bearer first" })

      client.headers.authorization = "Bearer expired"
      const { status, headers } = await client.call()
      expect([status, headers!.get("www-authenticate")]).toEqual([401, challenge])
      client.headers.authorization = "Bearer second"
      expect((await headersOf(puppet, client)).authorization).toBe("Bearer second")
      // Those who share a session must not share it with another's token.
      expect(puppet.sessions()).toHaveLength(mode === "session" ? 1 : 2)
    }
  )

  it("must have MCP_SESSIONS_TOKEN once that is set, which never goes upstream", async () => {
    const puppet = await startPuppet("http")
    const { url } = await startProxy(["--forward-header", "Authorization", ...puppet.target], {
      MCP_SESSIONS_TOKEN: "sesame"
    })
    const client = await listening(url, { authorization: "Bearer sesame" })
    await client.call()
    expect(JSON.stringify(puppet.received())).not.toContain("sesame")

    for (const authorization of ["", "Bearer sesam", "sesame"]) {
      client.headers.authorization = authorization
      expect([(await client.call()).status, await client.end()]).toEqual([401, 401])
      expect((await new HttpClient(url, "modern", { authorization }).call()).status).toBe(401)
    }
    expect((await fetch(new URL("/healthz", url))).status).toBe(200)
  })

  it("must not have a foreign Origin, unless --allow-origin names it", async () => {
    const { url } = await startProxy([
      "--allow-origin",
      "https://app.example.com",
      ...(await startPuppet("http")).target
    ])
    const statusFrom = async (origin: string) =>
      (await new HttpClient(url, "legacy", { origin }).request("initialize", HELLO)).status
    expect([await statusFrom("https://app.example.com"), await statusFrom("https://other.example.com")]).toEqual([
      200, 403
    ])
  })
})

it("a question about one client's subscription is not put to another, whose call is running", async () => {
  const { puppet, alice, bob } = await twoSharing("stdio")
  bob.call(scripted({ hold: true })).catch(() => {})
  await eventually(() => expect(puppet.received("tools/call")).toHaveLength(1))
  const script = JSON.stringify({ ask: ELICITATION })
  const { result } = await alice.request("resources/subscribe", { uri: "a://hers", script })
  expect([JSON.parse(result.answer).error.code, bob.heard]).toEqual([-32603, []])
  await alice.request("flush")
})

it("a client that shares a session is not sent to a URL, unless it has declared that it can be", async () => {
  const { url, alice } = await twoSharing("http")
  const ask = '"method":"elicitation/create","params":{"mode":"url","url":"https://example.com","message":"Go"}'
  const able = await new HttpClient(url).open({ ...HELLO, capabilities: { elicitation: { url: {} } } })
  for (const client of [alice, able]) await client.call(scripted({ ask }))
  expect([alice.heard.length, able.heard.length]).toEqual([0, 1])
})

it.each(["http", "stdio"] as const)(
  "a notification of a client with no session reaches a server that has none, and opens no other (%s)",
  async (front) => {
    const puppet = await startPuppet("stdio", { eras: "both" })
    const { client } = await connected(front, puppet.target, "modern")
    const { server } = (await client.call()).result
    await client.notify("x/y", { _meta: ENVELOPE })
    await eventually(() => expect(puppet.received("x/y").map(({ session }) => session)).toEqual([server]))
  }
)
