import { describe, expect, it } from "vitest"
import { freePort } from "../support/storeServers.ts"
import { eventually, startProxy } from "./support/command.ts"
import { behindEachFront } from "./support/fronts.ts"
import { notification, type Puppet, scripted, startPuppet } from "./support/puppets.ts"
import { behind, connected, HELLO, HttpClient, type RawClient } from "./support/rawClient.ts"

const cases = behindEachFront((["http", "sse", "stdio"] as const).map((transport) => ({ transport })))

const keysOf = (count: number): Array<string> => Array.from({ length: count }, (_, n) => `key-${n}`)
const charge = (client: RawClient, key: string) => client.call({ name: "write", arguments: { key } })
const runs = (puppet: Puppet) =>
  puppet.received("tools/call").flatMap(({ message }) => message.params.arguments?.key ?? [])

/** A pipe's end takes a moment to arrive, and a call that is written before then may have run. */
const lose = async (client: RawClient, puppet: Puppet, transport: string): Promise<void> => {
  if (transport === "http") return puppet.forget()
  expect((await client.call(scripted({ crash: true }))).error.data._tag).toBe("OutcomeUnknown")
}

describe.each(cases)("from $front to $transport", ({ front, transport }) => {
  it("50 calls at once succeed after a loss, each run once, on one fresh session that is restored", async () => {
    const puppet = await startPuppet(transport)
    const { client } = await connected(front, puppet.target)
    await client.request("logging/setLevel", { level: "notice" })
    for (const uri of ["a://1", "a://2"]) await client.request("resources/subscribe", { uri })
    await client.request("resources/unsubscribe", { uri: "a://1" })
    await lose(client, puppet, transport)

    const replies = await Promise.all(keysOf(50).map((key) => charge(client, key)))
    expect(replies.filter(({ error }) => error)).toEqual([])
    expect(runs(puppet).sort()).toEqual(keysOf(50).sort())

    const [fresh, ...others] = puppet.sessions()
    const sent = puppet
      .received()
      .filter(({ session }) => session === fresh)
      .map(({ message }) => [message.method, message.params])
    expect(others).toEqual([])
    expect(sent.slice(0, 2)).toEqual([
      ["initialize", HELLO],
      ["notifications/initialized", undefined]
    ])
    expect(sent.slice(2, 4).sort()).toEqual([
      ["logging/setLevel", { level: "notice" }],
      ["resources/subscribe", { uri: "a://2" }]
    ])
    expect(sent).toHaveLength(54)

    await client.call(scripted({ later: [notification("notifications/resources/updated", { uri: "a://2" })] }))
    await client.request("flush")
    await client.hear("notifications/resources/updated")
    expect(client.paramsOf("notifications/message")).toEqual([expect.objectContaining({ level: "warning" })])
    expect(client.paramsOf("notifications/tools/list_changed")).toHaveLength(1)
  })

  it("a cut call is answered as OutcomeUnknown and not run again, unless its tool is named idempotent", async () => {
    const puppet = await startPuppet(transport)
    const { client } = await connected(front, ["--timeout", "1h", "--idempotent", "re*", ...puppet.target])
    const { error, status = 200 } = await client.call(scripted({ crash: true }))
    expect([status, error.code, error.data._tag]).toEqual([200, -32603, "OutcomeUnknown"])
    expect(puppet.received("tools/call")).toHaveLength(1)

    const repeated = client.call(scripted({ hold: true }, "read"))
    await eventually(() => expect(puppet.received("tools/call")).toHaveLength(2))
    await client.call(scripted({ crash: true }))
    await eventually(() => expect(puppet.received("tools/call")).toHaveLength(4))
    await client.request("flush")
    expect((await repeated).error).toBeUndefined()
  })

  it("with --on-lost fail, the calls that meet a loss are told, unrun, and the next gets a fresh session", async () => {
    const puppet = await startPuppet(transport)
    const { client } = await connected(front, ["--on-lost", "fail", ...puppet.target])
    await lose(client, puppet, transport)
    // Nobody reads the failure of a ping, so it must not use up the news.
    expect((await client.request("ping")).error).toBeUndefined()
    expect((await charge(client, "first")).error.data._tag).toBe("SessionTerminated")
    expect((await charge(client, "second")).error).toBeUndefined()
    expect(runs(puppet)).toEqual(["second"])
  })
})

it("with --on-lost fail, no call that was made before the news runs on the fresh session", async () => {
  const puppet = await startPuppet("stdio")
  const { client } = await connected("stdio", ["--on-lost", "fail", ...puppet.target])
  await lose(client, puppet, "stdio")
  const replies = await Promise.all(keysOf(20).map((key) => charge(client, key)))
  expect(new Set(replies.map(({ error }) => error?.data._tag))).toEqual(new Set(["SessionTerminated"]))
  expect(runs(puppet)).toEqual([])
})

it.each(["replace", "fail"])(
  "a client's session outlives --idle, though its GET stream is open (%s)",
  async (onLost) => {
    const puppet = await startPuppet("http")
    const { client } = await connected("http", ["--idle", "1s", "--on-lost", onLost, ...puppet.target])
    await eventually(() => expect(puppet.sessions()).toEqual([]))
    expect((await client.call()).error?.data._tag).toBe(onLost === "fail" ? "SessionTerminated" : undefined)
    expect((await client.call()).error).toBeUndefined()
    await client.hear("notifications/tools/list_changed")
  }
)

it("a client with no GET stream is told of a fresh session with its call", async () => {
  const puppet = await startPuppet("http")
  const client = await (await behind("http", puppet.target)).client.open()
  puppet.forget()
  await client.call()
  expect(client.heard.map(({ message }) => message.method)).toEqual([
    "notifications/message",
    "notifications/tools/list_changed",
    "notifications/resources/list_changed"
  ])
})

it("when full, a newcomer waits until a session has been idle for --evict-after, and nobody loses theirs", async () => {
  const puppet = await startPuppet("stdio")
  const { url } = await startProxy(["--max-sessions", "1", "--evict-after", "300ms", ...puppet.target])
  const first = await new HttpClient(url).open()
  const held = first.call(scripted({ hold: true }))
  await eventually(() => expect(puppet.received("tools/call")).toHaveLength(1))
  const opening = new HttpClient(url).open()
  await first.request("flush")
  expect((await held).error).toBeUndefined()

  expect((await (await opening).call()).error).toBeUndefined()
  expect((await first.call()).error).toBeUndefined()
  expect(puppet.received("initialize")).toHaveLength(3)
  expect(puppet.sessions()).toHaveLength(1)
})

it("a server that is not up yet is waited for", async () => {
  const port = await freePort()
  const { client, proxy } = await behind("stdio", [`http://127.0.0.1:${port}/mcp`])
  const opening = client.open()
  await eventually(() => expect(proxy.output.stderr).toContain("ECONNREFUSED"))
  await startPuppet("http", { port })
  expect((await (await opening).call()).error).toBeUndefined()
})

it("a failure has its tag and the request's id, and neither it nor the log shows a secret", async () => {
  let isBroken = false
  const puppet = await startPuppet("http", {
    intercept: (headers, response) => {
      const echo = `${headers.host} ${headers["x-api-key"]} ${headers["mcp-session-id"]} query-secret`
      return isBroken && Boolean(response.writeHead(502).end(echo))
    }
  })
  const args = ["--header", `X-Api-Key: \${KEY}`, `${puppet.target[0]}?key=query-secret`]
  const { client, proxy } = await connected("http", args, "legacy", { KEY: "header-secret" })
  expect(puppet.received()[0]!.headers!["x-api-key"]).toBe("header-secret")
  isBroken = true
  const { status, message, text } = await client.request("tools/call", { name: "write" }, "mine")
  expect([status, message.id, message.error.data._tag]).toEqual([200, "mine", "OutcomeUnknown"])
  expect(text).not.toContain("127.0.0.1")
  await eventually(() => expect(proxy.output.stderr).toContain("HTTP 502"))
  const secrets = [
    "header-secret",
    "query-secret",
    ...puppet.sessions(),
    (client as HttpClient).headers["mcp-session-id"]!
  ]
  for (const secret of secrets) expect(text + proxy.output.stderr).not.toContain(secret)
})

it("--timeout limits the server's silence", async () => {
  const puppet = await startPuppet("http")
  const { client } = await connected("stdio", ["--timeout", "2s", ...puppet.target])
  const { error } = await client.call(scripted({ hold: true }))
  expect(error).toMatchObject({
    message: expect.stringContaining("(--timeout)"),
    data: { _tag: "OutcomeUnknown", reason: "timeout" }
  })
})

it("a client that has been quiet while many others came keeps its session, its handshake and its subscriptions", async () => {
  const puppet = await startPuppet("http")
  const { url, admin } = await startProxy([
    "--admin",
    "0",
    "--max-sessions",
    "5",
    "--evict-after",
    "0",
    ...puppet.target
  ])
  const hello = { ...HELLO, odd: "mine" }
  const quiet = await new HttpClient(url).open(hello)
  await quiet.request("resources/subscribe", { uri: "a://1" })
  const listening = await (await new HttpClient(url).open()).listen()
  for (let count = 0; count < 410; count++) await new HttpClient(url).request("initialize", HELLO)
  // Only the loaded ones are the host's.
  const metrics = await (await fetch(`${admin}metrics`)).text()
  expect(Number(/host_sessions\{.*idle.*\} (\d+)/.exec(metrics)![1])).toBeLessThan(300)
  expect((await (await fetch(`${admin}status`)).json()).clients).toBe(412)

  const [{ result }] = await Promise.all([quiet.call(), quiet.call(), listening.call()])
  const sent = puppet.received().filter(({ session }) => session === result.server)
  expect(sent.slice(0, 3).map(({ message }) => message.params)).toEqual([hello, undefined, { uri: "a://1" }])
  expect(quiet.paramsOf("notifications/message")).toHaveLength(1)
  await listening.hear("notifications/message")
  expect([await quiet.end(), (await quiet.call()).status]).toEqual([200, 404])
})

it("the clients that were used longest ago give way, when too much is remembered of them all", async () => {
  const puppet = await startPuppet("http")
  const { url } = await startProxy(["--mode", "shared", ...puppet.target])
  const [oldest, active] = [await new HttpClient(url).open(), await new HttpClient(url).open()]
  for (let count = 0; count < 1100; count++) {
    await new HttpClient(url).request("initialize", {
      ...HELLO,
      clientInfo: { name: "x".repeat(62_000), version: "1" }
    })
    if (count % 100 === 0) await active.request("ping")
  }
  expect([(await oldest.call()).status, (await active.call()).status]).toEqual([404, 200])
})

it("what a crashed child wrote to stderr is logged with the tool's name, and not sent to the client", async () => {
  const args = ["--", "sh", "-c", 'echo hunter2 >&2; exec "$@"', "sh"]
  const { client, proxy } = await connected("http", [...args, ...(await startPuppet("stdio")).target.slice(1)])
  const { error } = await client.call(scripted({ crash: true }))
  expect(error.message).toMatch(/^server: the server process exited with code 3\. The call may have run/)
  await eventually(() => expect(proxy.output.stderr).toMatch(/The tool "write" failed: .*hunter2/))
})

it("the log says what to do about a client whose session a restart of the proxy has ended", async () => {
  const proxy = await startProxy((await startPuppet("http")).target)
  expect((await new HttpClient(proxy.url, "legacy", { "mcp-session-id": crypto.randomUUID() }).call()).status).toBe(404)
  await eventually(() => expect(proxy.output.stderr).toContain("only with --store"))
})
