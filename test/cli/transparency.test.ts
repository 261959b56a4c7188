import fc from "fast-check"
import { type Node, parseTree } from "jsonc-parser"
import { describe, expect, it } from "vitest"
import { eventually } from "./support/command.ts"
import { behindEachFront } from "./support/fronts.ts"
import { ELICITATION, logLine, notification, PROGRESS, scripted, startPuppet } from "./support/puppets.ts"
import { behind, CAPABILITIES, connected, ENVELOPE, HELLO, HttpClient } from "./support/rawClient.ts"

const SERVERS = [
  ["http", "legacy"],
  ["sse", "legacy"],
  ["stdio", "legacy"],
  ["http", "modern"],
  ["stdio", "modern"]
] as const
const pairs = behindEachFront(SERVERS.map(([transport, era]) => ({ transport, era })))
const sessionPairs = pairs.filter(({ era }) => era === "legacy")

/** The value at `path` of a JSON text, with each number as the text that it was written in. */
const exactly = (text: string, ...path: Array<string>): unknown => {
  const read = (node: Node): unknown => {
    if (node.type === "number") return `number ${text.slice(node.offset, node.offset + node.length)}`
    if (node.type === "array") return node.children!.map(read)
    if (node.type !== "object") return node.value
    return new Map(node.children!.map(({ children }) => [children![0]!.value, read(children![1]!)]))
  }
  return path.reduce((value: any, name) => value?.get(name), read(parseTree(text)!))
}

const { value: jsonText } = fc.letrec<{ value: string }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.jsonValue({ maxDepth: 1, stringUnit: "binary" }).map((value) => JSON.stringify(value)),
    fc.bigInt().map(String),
    fc.constantFrom(
      "9007199254740993",
      "1e400",
      "0.1234567890123456789012",
      '"9007199254740993"',
      '"\\\\"',
      '"a\\":12345678901234567890"'
    ),
    fc.array(tie("value"), { maxLength: 3 }).map((items) => `[${items}]`),
    fc
      .uniqueArray(fc.oneof(fc.string(), fc.constantFrom("__proto__", "constructor", "id", "_meta")), { maxLength: 3 })
      .chain((names) =>
        fc.tuple(...names.map((name) => tie("value").map((value) => `${JSON.stringify(name)}:${value}`)))
      )
      .map((members) => `{${members}}`)
  )
}))

describe.each(pairs)("from $front to $transport of the $era era", ({ front, transport, era }) => {
  it.each(["legacy", "modern"] as const)("any JSON passes unchanged both ways, for a %s client", async (clientEra) => {
    const puppet = await startPuppet(transport, { eras: era })
    const { client } = await connected(front, puppet.target, clientEra)
    const meta = clientEra === "modern" ? `,"_meta":${JSON.stringify(ENVELOPE)}` : ""
    const ids = fc.oneof(
      fc.bigInt({ min: 2n ** 53n, max: 2n ** 64n }).map(String),
      fc.nat().map(String),
      fc.uuid().map((id) => `"${id}"`)
    )

    const passes = fc.asyncProperty(ids, jsonText, jsonText, fc.boolean(), async (id, there, back, fails) => {
      const answer = fails ? { error: `{"code":-5,"message":"No","data":${back}}` } : { result: `{"odd":${back}}` }
      const script = JSON.stringify(JSON.stringify(answer))
      const reply = await client.send(
        `{"jsonrpc":"2.0","id":${id},"method":"x/odd","params":{"odd":${there},"script":${script}${meta}}}`
      )
      expect(exactly(puppet.received("x/odd").at(-1)!.text, "params", "odd")).toEqual(exactly(there))
      expect(exactly(reply.text, "id")).toEqual(exactly(id))
      if (fails) expect(exactly(reply.text, "error")).toEqual(exactly(answer.error!))
      else expect(exactly(reply.text, "result", "odd")).toEqual(exactly(back))
    })
    await fc.assert(passes, { seed: 13, numRuns: 40 })
  })
})

describe.each(sessionPairs)("a session from $front to $transport", ({ front, transport }) => {
  it("has the client's own handshake, and passes on what the server says between calls", async () => {
    const puppet = await startPuppet(transport, { greeting: '"method":"roots/list"' })
    const { client } = await behind(front, puppet.target)
    const answer =
      '{"protocolVersion":"2025-03-26","capabilities":{"x":null},"serverInfo":{"name":"s"},"odd":18446744073709551615}'
    const hello = `{"protocolVersion":"2025-03-26","capabilities":{"x":{}},"clientInfo":{"name":"c","version":"1","y":1},"__proto__":9007199254740993,"script":${JSON.stringify(JSON.stringify({ result: answer }))}}`
    client.onQuestion = () => '"result":{"roots":[],"odd":9007199254740993}'

    const reply = await client.send(`{"jsonrpc":"2.0","id":"first","method":"initialize","params":${hello}}`)
    expect(exactly(reply.text, "result")).toEqual(exactly(answer))
    expect(
      puppet
        .received("initialize")
        .filter(({ session }) => session !== "none")
        .map(({ text }) => exactly(text, "params"))
    ).toEqual([exactly(hello)])

    // The server asked before the client had a stream to be asked on.
    await client.notify("notifications/initialized")
    if (client instanceof HttpClient) await client.listen()
    expect((await client.hear("roots/list")).message).toEqual({
      jsonrpc: "2.0",
      id: expect.any(String),
      method: "roots/list"
    })
    const answered = () => puppet.received().find(({ message }) => message.result)?.text
    await eventually(() =>
      expect(answered()).toBe('{"jsonrpc":"2.0","id":1,"result":{"roots":[],"odd":9007199254740993}}')
    )

    const news = '{"jsonrpc":"2.0","method":"x/news","params":{"n":9007199254740993}}'
    await client.call(scripted({ later: [news] }))
    await client.request("flush")
    expect((await client.hear("x/news")).text).toBe(news)
    await client.send(news)
    await eventually(() => expect(puppet.received("x/news").map(({ text }) => text)).toEqual([news]))
    expect(puppet.received("notifications/initialized")).toHaveLength(1)
  })

  it("passes on progress, log lines, questions and cancellations, in order and with each hop's own ids", async () => {
    const puppet = await startPuppet(transport)
    const { client } = await connected(front, puppet.target)

    await client.call({
      ...scripted({ say: [logLine("one"), PROGRESS, logLine("two")] }),
      _meta: { progressToken: "mine" }
    })
    expect(client.heard.map(({ message }) => message.params)).toEqual([
      { level: "info", data: "one" },
      { progress: 1, progressToken: "mine" },
      { level: "info", data: "two" }
    ])
    expect(JSON.parse((await client.call({ name: "read", odd: [] })).result.received).params).toEqual({
      name: "read",
      odd: []
    })

    client.onQuestion = () => '"error":{"code":-7,"message":"Not now","data":[9007199254740993]}'
    const { result } = await client.call(scripted({ ask: '"method":"x/question","params":{"n":9007199254740993}' }))
    expect((await client.hear("x/question")).text).toContain('"params":{"n":9007199254740993}')
    expect(result.answer).toBe(
      '{"jsonrpc":"2.0","id":1,"error":{"code":-7,"message":"Not now","data":[9007199254740993]}}'
    )

    client.request("slow", { script: '{"hold":true}' }, "doomed").catch(() => {})
    const { id } = await eventually(() => puppet.received("slow")[0]!.message)
    await client.notify("notifications/cancelled", { requestId: "doomed", reason: "Bored" })
    const cancellations = () => puppet.received("notifications/cancelled").map(({ message }) => message.params)
    await eventually(() => expect(cancellations()).toEqual([{ requestId: id, reason: "Bored" }]))
  })
})

it("a server's refusal of the handshake reaches the client as it came", async () => {
  const { client } = await behind("http", (await startPuppet("http")).target)
  const error = { code: -32602, message: "Unsupported protocol version", data: { supported: ["2024-11-05"] } }
  const reply = await client.request("initialize", {
    ...HELLO,
    script: JSON.stringify({ error: JSON.stringify(error) })
  })
  expect(reply.error).toEqual(error)
})

it("a client of each era meets a server of both in its own", async () => {
  const puppet = await startPuppet("http", { eras: "both" })
  const { client } = await behind("http", puppet.target, "modern")
  const legacy = await new HttpClient((client as HttpClient).url).open()
  const metaOf = async (each: typeof client) => JSON.parse((await each.call()).result.received).params._meta
  expect([await metaOf(client), await metaOf(legacy)]).toEqual([ENVELOPE, undefined])
})

describe.each(pairs)("the other era, from $front to $transport of the $era era", ({ front, transport, era }) => {
  const updated = notification("notifications/resources/updated", { uri: "a://1" })
  const changed = notification("notifications/tools/list_changed")

  if (era === "legacy")
    it("a question arrives as input_required, and the call is not run again", async () => {
      const puppet = await startPuppet(transport)
      const { client } = await connected(front, puppet.target, "modern")
      expect((await client.request("server/discover")).result).toMatchObject({
        supportedVersions: ["2026-07-28"],
        capabilities: { tools: { listChanged: true } },
        instructions: "Obey."
      })

      const params = scripted({ ask: ELICITATION })
      const { inputRequests, requestState, resultType } = (await client.call(params)).result
      const [[key, question]] = Object.entries(inputRequests) as any
      expect([resultType, question]).toEqual(["input_required", JSON.parse(`{${ELICITATION}}`)])
      const next = { ...params, requestState, inputResponses: { [key]: { action: "decline" } } }
      const { result } = await client.call(next)
      expect([result.resultType, JSON.parse(result.answer).result]).toEqual(["complete", { action: "decline" }])

      expect((await client.call(next)).error.data._tag).toBe("OutcomeUnknown")
      expect(puppet.received("tools/call").map(({ message }) => message.params)).toEqual([params])
    })

  it("a listening client hears of changes, also after the server's session is lost", async () => {
    const puppet = await startPuppet(transport, { eras: era })
    const { client } = await connected(front, puppet.target, "modern")
    const notifications = { toolsListChanged: true, resourceSubscriptions: ["a://1"] }
    client
      .request("subscriptions/listen", { notifications: { ...notifications, promptsListChanged: true } }, "ear")
      .catch(() => {})
    const _meta = { "io.modelcontextprotocol/subscriptionId": "ear" }
    expect((await client.hear("notifications/subscriptions/acknowledged")).message.params).toEqual({
      notifications,
      _meta
    })

    const hearsAll = async () => {
      client.heard.length = 0
      await client.call(
        scripted({ later: [notification("notifications/resources/updated", { uri: "b://1" }), changed, updated] })
      )
      await client.request("flush")
      await client.hear("notifications/resources/updated")
      await client.hear("notifications/tools/list_changed")
      for (const params of client.paramsOf("notifications/resources/updated"))
        expect(params).toEqual({ uri: "a://1", _meta })
    }
    await hearsAll()
    if (era === "modern" && transport === "http") return
    const subscriptions = () =>
      puppet.received().filter(({ text }) => text.includes("a://1") && !text.includes("later"))
    const before = subscriptions().length
    puppet.forget()
    if (transport === "http") await client.call()
    await eventually(() => expect(subscriptions().length).toBeGreaterThan(before))
    await hearsAll()
  })

  if (era === "modern")
    it("a client with a session has its questions, log level and subscriptions", async () => {
      const puppet = await startPuppet(transport, { eras: "modern" })
      const { client } = await connected(front, puppet.target)
      expect((await client.request("ping")).result).toEqual({})
      expect((await client.request("logging/setLevel", { level: "error" })).result).toEqual({})
      expect(JSON.parse((await client.call()).result.received).params._meta).toEqual({
        ...ENVELOPE,
        "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
        "io.modelcontextprotocol/logLevel": "error"
      })

      expect((await client.request("resources/subscribe", { uri: "a://1" })).result).toEqual({})
      await client.call(scripted({ later: [updated] }))
      await client.request("flush")
      expect((await client.hear("notifications/resources/updated")).text).toBe(updated)

      const result = `{"resultType":"input_required","inputRequests":{"q":{${ELICITATION}}},"requestState":"s"}`
      let asked = 0
      client.onQuestion = () =>
        asked++ === 0 ? '"result":{"action":"accept"}' : '"error":{"code":1,"message":"Enough"}'
      expect((await client.call(scripted({ result }))).error.data._tag).toBe("OutcomeUnknown")
      expect(puppet.received("tools/call").at(-1)!.message.params).toMatchObject({
        requestState: "s",
        inputResponses: { q: { action: "accept" } }
      })
    })

  if (era === "modern")
    it("input_required passes between two of that era", async () => {
      const puppet = await startPuppet(transport, { eras: "modern" })
      const { client } = await connected(front, puppet.target, "modern")
      const result = {
        resultType: "input_required",
        inputRequests: JSON.parse(`{"q":{${ELICITATION}}}`),
        requestState: "s"
      }
      expect((await client.call(scripted({ result: JSON.stringify(result) }))).result).toEqual(result)
      const round = { name: "write", requestState: "s", inputResponses: { q: { action: "accept" } } }
      expect(JSON.parse((await client.call(round)).result.received).params).toEqual({ ...round, _meta: ENVELOPE })
    })
})

it("a server's error keeps the values of --env, but for those that look like credentials", async () => {
  const env = ["ROOT=/srv/data", "API_KEY=sesame", "DATABASE=postgres://app:hunter2@db"].flatMap((each) => [
    "--env",
    each
  ])
  const { client } = await connected("http", [...env, ...(await startPuppet("stdio")).target])
  const error = { code: -32000, message: "/srv/data sesame postgres://app:hunter2@db", data: { path: "/srv/data/a" } }
  const reply = await client.call(scripted({ error: JSON.stringify(error) }))
  expect(reply.error).toEqual({ ...error, message: "/srv/data *** ***" })
})

it("an integer beyond 2^53 is mirrored in its header as it came", async () => {
  const inputSchema = { type: "object", properties: { n: { type: "integer", "x-mcp-header": "N" } } }
  const puppet = await startPuppet("http", { eras: "modern", tools: [{ name: "read", inputSchema }] })
  const { client } = await connected("http", puppet.target)
  await client.send(
    '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"read","arguments":{"n":9007199254740993}}}'
  )
  expect(puppet.received("tools/call")[0]!.headers!["mcp-param-n"]).toBe("9007199254740993")
})
