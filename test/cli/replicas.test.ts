import { expect, it } from "vitest"
import { describeStores } from "../support/stores.ts"
import { eventually, startProxy } from "./support/command.ts"
import { type Puppet, startPuppet } from "./support/puppets.ts"
import { HELLO, HttpClient } from "./support/rawClient.ts"

describeStores("two proxies on one store", (store) => {
  const start = (puppet: Puppet, ...flags: Array<string>) =>
    startProxy(["--store", store.url, ...flags, ...puppet.target])
  const serverOf = async (client: HttpClient, { url }: { url: string }): Promise<string> => {
    client.url = url
    const { result, text } = await client.call()
    return result?.server ?? expect.fail(text)
  }

  it("serve one client's session in turn, on one session with the server, through kill -9 of either", async () => {
    const puppet = await startPuppet("http")
    const flags = ["--forward-header", "Authorization", "--header", "X-Api-Key: operator-secret"]
    const [first, second] = await Promise.all([start(puppet, ...flags), start(puppet, ...flags)])
    const client = await new HttpClient(first.url, "legacy", { authorization: "Bearer client-secret" }).open()
    const [session] = puppet.sessions()
    for (const proxy of [second, first, second]) expect(await serverOf(client, proxy)).toBe(session)

    await first.stop("SIGKILL")
    expect(await serverOf(client, second)).toBe(session)
    const [third] = await Promise.all([start(puppet, ...flags), second.stop("SIGKILL")])
    expect(await serverOf(client, third)).toBe(session)
    expect([await third.stop("SIGTERM"), puppet.sessions()]).toEqual([0, [session]])

    const fourth = await start(puppet, ...flags)
    expect([await serverOf(client, fourth), client.heard]).toEqual([session, []])
    const dump = await store.dump()
    for (const secret of ["operator-secret", "client-secret", client.headers["mcp-session-id"]!])
      expect(dump).not.toContain(secret)
    expect(await client.end()).toBe(200)
    await eventually(() => expect(puppet.sessions()).toEqual([]))
  })

  it("restore on a fresh child what the client asked of another replica", async () => {
    const puppet = await startPuppet("stdio")
    const [first, second] = await Promise.all([start(puppet), start(puppet)])
    const client = new HttpClient(first.url)
    const params = JSON.stringify(HELLO).replace("{", '{"odd":9007199254740993,')
    await client.send(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":${params}}`)
    await client.request("resources/subscribe", { uri: "a://1" })
    await client.request("logging/setLevel", { level: "info" })
    expect(await first.stop()).toBe(0)

    const child = await serverOf(client, second)
    const sent = puppet.received().filter(({ session }) => session === child)
    expect(sent[0]!.text).toContain(params)
    expect(sent.slice(2, 4).map(({ message }) => message.params)).toEqual([{ uri: "a://1" }, { level: "info" }])
    expect([puppet.sessions(), client.paramsOf("notifications/message").map(({ level }) => level)]).toEqual([
      [child],
      ["warning"]
    ])

    const third = await start(puppet)
    for (const proxy of [third, second, third]) await serverOf(client, proxy)
    // Each move is to another child, also one back to a replica that it has used.
    expect(client.paramsOf("notifications/message")).toHaveLength(4)
  })
})
