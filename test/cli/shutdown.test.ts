import { describe, expect, it } from "vitest"
import { eventually, run, startProxy } from "./support/command.ts"
import { configOf, ELICITATION, scripted, startPuppet } from "./support/puppets.ts"
import { connected, HELLO, HttpClient, StdioClient } from "./support/rawClient.ts"

describe.each(["http", "stdio"] as const)("to %s", (transport) => {
  it("50 clients vanish, whatever they were doing, and nothing is left after --idle", async () => {
    const puppet = await startPuppet(transport)
    const { url } = await startProxy(["--idle", "1s", "--max-sessions", "50", ...puppet.target])
    const visit = async (_: unknown, n: number) => {
      const client = await (await new HttpClient(url).open()).listen()
      client.onQuestion = () => undefined
      if (n % 3 === 1) await client.request("resources/subscribe", { uri: "a://1" })
      if (n % 3 === 2) {
        client.call(scripted({ ask: ELICITATION })).catch(() => {})
        await client.hear("elicitation/create")
      }
      client.vanish()
    }
    await Promise.all(Array.from({ length: 50 }, visit))
    await new HttpClient(url, "modern").call(scripted({ ask: ELICITATION }))
    expect(puppet.received("initialize").length).toBeGreaterThan(50)
    await eventually(() => expect(puppet.sessions()).toEqual([]))
  })

  it.each(["SIGTERM", "SIGINT", "SIGHUP"] as const)("%s ends every session, and exits with 0", async (signal) => {
    const puppet = await startPuppet(transport)
    const proxy = await startProxy(puppet.target)
    for (let count = 0; count < 3; count++) await (await new HttpClient(proxy.url).open()).listen()
    await new HttpClient(proxy.url, "modern").call()
    expect(puppet.sessions()).toHaveLength(4)
    expect([await proxy.stop(signal), puppet.sessions(), proxy.output.stdout]).toEqual([0, [], ""])
  })

  it("the end of stdin lets what was sent be answered, ends the session, and exits with 0", async () => {
    const puppet = await startPuppet(transport)
    const messages = [
      { id: 1, method: "initialize", params: HELLO },
      { method: "notifications/initialized" },
      { id: 2, method: "tools/call", params: { name: "read", arguments: { large: "x".repeat(1_000_000) } } }
    ]
    const input = messages.map((each) => JSON.stringify({ jsonrpc: "2.0", ...each })).join("\n")
    const { code, stdout } = await run(["proxy", "--log-level", "all", ...puppet.target], {}, input)
    const replies = stdout
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line))
    expect([code, replies.map(({ id, result }) => result && id), puppet.sessions()]).toEqual([0, [1, 2], []])
    expect(puppet.received("initialize").map(({ message }) => message.params)).toEqual([HELLO])
  })
})

it("during a drain every request is answered with 200 and its id, and a second signal leaves no child", async () => {
  const [first, second] = [await startPuppet("stdio"), await startPuppet("http")]
  const proxy = await startProxy(configOf({ first, second }))
  const client = await new HttpClient(proxy.url).open()
  client.onQuestion = () => undefined
  const finishing = client.call(scripted({ ask: ELICITATION }, "second__write"))
  const endless = client.request("tools/call", scripted({ hold: true }, "first__write"), "endless")
  const question = await client.hear("elicitation/create")
  await eventually(() => expect(first.received("tools/call")).toHaveLength(1))

  proxy.child.kill("SIGTERM")
  await eventually(async () => expect((await fetch(new URL("/healthz", proxy.url))).status).toBe(503))
  proxy.child.kill("SIGINT")
  const late = await client.request("tools/call", { name: "second__read" }, "late")
  expect([late.status, late.message.id, late.error.data._tag]).toEqual([200, "late", "Unavailable"])
  await client.send(JSON.stringify({ jsonrpc: "2.0", id: question.message.id, result: { action: "decline" } }))
  expect((await finishing).result.answer).toContain("decline")
  expect(await endless).toMatchObject({
    status: 200,
    message: { id: "endless", error: { data: { _tag: "OutcomeUnknown" } } }
  })
  expect([await proxy.exited, first.sessions(), second.sessions()]).toEqual([0, [], []])
})

it("a signal ends a proxy on stdio, and so does a client that has closed its stdout", async () => {
  const puppet = await startPuppet("stdio")
  const [signalled, deaf] = [await connected("stdio", puppet.target), await connected("stdio", puppet.target)]
  deaf.proxy.child.stdout.destroy()
  void deaf.client.call()
  expect([await signalled.proxy.stop(), await deaf.proxy.exited, puppet.sessions()]).toEqual([0, 0, []])
})

it("a bad line on stdin is answered, and ends nothing", async () => {
  const client = await new StdioClient((await startPuppet("stdio")).target).open()
  const overlong = `{"jsonrpc":"2.0","id":"long","method":"ping","params":{"x":"${"x".repeat(33 * 1024 * 1024)}"}}`
  const lines = [
    "not JSON",
    "",
    "42",
    '{"id":"odd","method":7}',
    '{"id":"list","method":"ping","params":[1]}',
    "\xff\0",
    overlong
  ]
  client.proxy.child.stdin.write(`${lines.join("\n")}\n`)
  expect((await client.call()).error).toBeUndefined()
  expect(client.strays.map(({ message, error }) => [message.id, error.code])).toEqual([
    [null, -32700],
    [null, -32600],
    ["odd", -32600],
    ["list", -32600],
    [null, -32700],
    ["long", -32600]
  ])
})

it("on stdio, a handshake that follows other requests is still the first thing that its server sees", async () => {
  const puppet = await startPuppet("stdio")
  const client = new StdioClient(puppet.target)
  await client.request("ping")
  const { server } = (await (await client.open()).call()).result
  expect(puppet.received().find(({ session }) => session === server)!.message.params).toEqual(HELLO)
  await eventually(() => expect(puppet.sessions()).toEqual([server]))
})
