import { readFileSync, writeFileSync } from "node:fs"
import { expect, it } from "vitest"
import { freePort } from "../support/storeServers.ts"
import { eventually, startProxy } from "./support/command.ts"
import { configOf, ELICITATION, logLine, notification, scripted, startPuppet } from "./support/puppets.ts"
import { connected, HELLO, HttpClient, type RawClient } from "./support/rawClient.ts"

const toolsOf = async (client: RawClient): Promise<Array<string>> =>
  (await client.request("tools/list")).result.tools.map(({ name }: any) => name)

const cases = (["http", "stdio"] as const).flatMap((front) =>
  (["legacy", "modern"] as const).map((era) => ({ front, era }))
)

it.each(cases)("the servers of both eras are merged, on $front for a $era client", async ({ front, era }) => {
  const [web, local] = [await startPuppet("http", { eras: "modern" }), await startPuppet("stdio")]
  const rules = ["--allow", "*r*", "--deny", "drop", "--deny", "local__write"]
  const { client } = await connected(
    front,
    [...configOf({ web: { ...web.entry, excludeTools: ["read"] }, local }), ...rules],
    era
  )
  expect(await toolsOf(client)).toEqual(["web__write", "local__read"])
  for (const name of ["web__write", "local__read"]) expect((await client.call({ name })).error).toBeUndefined()
  for (const name of ["web__read", "local__write", "local__drop", "nobody__read"]) {
    expect((await client.call({ name })).error).toMatchObject({ code: -32602, data: { _tag: "RequestError" } })
  }
  const called = [web, local].map((each) => each.received("tools/call").map(({ message }) => message.params.name))
  expect(called).toEqual([["write"], ["read"]])
})

it("each client of the merged session has sessions of its own, which are restored and end with it", async () => {
  const puppet = await startPuppet("stdio")
  const { url } = await startProxy(configOf({ files: puppet }))
  const [alice, bob] = [await (await new HttpClient(url).open()).listen(), await new HttpClient(url).open()]
  await alice.request("logging/setLevel", { level: "warning" })
  await alice.request("resources/subscribe", { uri: "files+a://1" })
  const other = (await bob.call({ name: "files__read" })).result.server
  await alice.call(scripted({ crash: true }, "files__write"))

  const say = [
    logLine("small"),
    logLine("big", "error"),
    notification("notifications/resources/updated", { uri: "a://1" })
  ]
  const { result } = await alice.call(scripted({ say, ask: ELICITATION }, "files__write"))
  expect(JSON.parse(result.answer).result.action).toBe("accept")
  expect((await alice.hear("notifications/resources/updated")).message.params).toEqual({ uri: "files+a://1" })
  expect(
    alice
      .paramsOf("notifications/message")
      .map(({ level }) => level)
      .sort()
  ).toEqual(["error", "warning"])
  expect(puppet.received("resources/subscribe").map(({ message }) => message.params.uri)).toEqual(["a://1", "a://1"])
  expect(bob.heard).toEqual([])

  await alice.end()
  await eventually(() => expect(puppet.sessions()).toEqual([other]))
})

it("/mcp/NAME serves one server as it is, and a session answers only on its own path", async () => {
  const puppet = await startPuppet("http")
  const { url } = await startProxy(configOf({ "io.github.x/y z": puppet }))
  const client = await new HttpClient(`${url}/io.github.x/y%20z`).open()
  expect(await toolsOf(client)).toEqual(["read", "write", "drop"])
  expect(puppet.received("initialize")[0]!.message.params).toEqual(HELLO)
  client.url = url
  expect((await client.call()).status).toBe(404)
  for (const name of ["other", "constructor", "%"]) {
    expect((await new HttpClient(`${url}/${name}`).request("initialize", HELLO)).status).toBe(404)
  }
})

it("a server that is down is left out, and its clients are told when it is back", async () => {
  const port = await freePort()
  const servers = {
    up: await startPuppet("http"),
    late: { url: `http://127.0.0.1:${port}/mcp` },
    off: { url: "http://127.0.0.1:1", disabled: true },
    bad: {}
  }
  const { client, proxy } = await connected("http", [...configOf(servers), "--allow", "read"])
  expect(await toolsOf(client)).toEqual(["up__read"])
  expect(proxy.output.stderr).toContain('"bad" is skipped')
  expect(proxy.output.stderr).not.toContain('"off"')
  await startPuppet("http", { port })
  await client.hear("notifications/tools/list_changed")
  expect(await toolsOf(client)).toEqual(["up__read", "late__read"])
})

it("SIGHUP reloads the file, and a broken one changes nothing", async () => {
  const [kept, removed, added] = [await startPuppet("stdio"), await startPuppet("stdio"), await startPuppet("http")]
  const config = configOf({ kept, removed })
  const proxy = await startProxy([...config, "--allow", "read"])
  const client = await (await new HttpClient(proxy.url).open()).listen()
  const ofRemoved = await new HttpClient(`${proxy.url}/removed`).open()
  await toolsOf(client)
  const before = kept.sessions()

  writeFileSync(config[1], '{"mcpServers": {')
  proxy.child.kill("SIGHUP")
  await eventually(() => expect(proxy.output.stderr).toContain("The servers stay as they were."))
  expect(await toolsOf(client)).toEqual(["kept__read", "removed__read"])

  writeFileSync(config[1], readFileSync(configOf({ kept, added })[1]))
  proxy.child.kill("SIGHUP")
  await client.hear("notifications/tools/list_changed")
  expect(await toolsOf(client)).toEqual(["kept__read", "added__read"])
  expect(kept.sessions()).toEqual(before)
  await eventually(() => expect(proxy.output.stderr).toContain('read again. Added: "added". Removed: "removed".\n'))
  await eventually(() => expect(removed.sessions()).toEqual([]))
  expect(await ofRemoved.call()).toMatchObject({ status: 200, error: { data: { _tag: "RequestError" } } })
})

it("a star in --deny may stand for the server in a merged name", async () => {
  const { client } = await connected("http", [...configOf({ a: await startPuppet("http") }), "--deny", "*__drop"])
  expect(await toolsOf(client)).toEqual(["a__read", "a__write"])
  expect((await client.call({ name: "a__drop" })).error.code).toBe(-32602)
})

it("a client's progress on one server's question does not go to every server", async () => {
  const puppet = await startPuppet("stdio")
  const { client } = await connected("stdio", configOf({ a: puppet }))
  await toolsOf(client)
  await client.notify("notifications/progress", { progressToken: 1, progress: 1 })
  await client.notify("notifications/roots/list_changed")
  await eventually(() => expect(puppet.received("notifications/roots/list_changed")).toHaveLength(1))
  expect(puppet.received("notifications/progress")).toEqual([])
})

it("a refusal of an entry's own token is not the client's 401", async () => {
  const { entry } = await startPuppet("http", { intercept: (_, response) => Boolean(response.writeHead(401).end()) })
  const servers = configOf({ own: { ...entry, headers: { Authorization: "Bearer operator" } }, forwarded: entry })
  const { url } = await startProxy([...servers, "--forward-header", "Authorization"])
  const client = await new HttpClient(url, "legacy", { authorization: "Bearer client" }).open()
  const replies = [await client.call({ name: "own__read" }), await client.call({ name: "forwarded__read" })]
  expect(replies.map(({ status }) => status)).toEqual([200, 401])
})

it("a client that was unloaded while its server was down hears that server once it is back", async () => {
  let isDown = true
  const puppet = await startPuppet("http", {
    intercept: (_, response) => isDown && Boolean(response.writeHead(503).end())
  })
  const { url } = await startProxy(configOf({ a: puppet }))
  const client = await new HttpClient(url).open()
  await client.request("tools/list")
  await Promise.all(Array.from({ length: 450 }, () => new HttpClient(url).request("initialize", HELLO)))
  isDown = false
  await eventually(() => expect(puppet.received("tools/list")).toHaveLength(1))
  await client.listen()
  await client.call(scripted({ later: [notification("x/later")] }, "a__write"))
  const headers = { "mcp-session-id": puppet.received("tools/list")[0]!.session }
  await fetch(puppet.target[0]!, { method: "POST", headers, body: '{"jsonrpc":"2.0","id":1,"method":"flush"}' })
  await client.hear("x/later")
})
