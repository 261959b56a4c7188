/** What one client or server sends does no harm to the proxy, or to the others. */
import { expect, it } from "vitest"
import { eventually, startProxy } from "./support/command.ts"
import { ELICITATION, PROGRESS, scripted, startPuppet } from "./support/puppets.ts"
import { connected, HELLO, HttpClient } from "./support/rawClient.ts"

/** `JSON.parse` takes it, and `JSON.stringify` does not. */
const DEEP = `${"[".repeat(20_000)}${"]".repeat(20_000)}`
const deep = (method: string) => `{"jsonrpc":"2.0","method":"${method}","params":{"x":${DEEP}}}`

it("a notification that is nested too deeply is dropped, where it would have waited for a stream", async () => {
  const { url } = await startProxy(["--mode", "shared", ...(await startPuppet("stdio")).target])
  const client = await new HttpClient(url).open()
  await new HttpClient(url).open()
  await client.call(scripted({ later: [deep("notifications/tools/list_changed")] }))
  await client.request("flush")
  expect((await client.call()).error).toBeUndefined()
})

it.each([
  ["stdio", "legacy"],
  ["stdio", "modern"],
  ["http", "modern"]
] as const)("a call gets its result after messages that are nested too deeply (%s, %s)", async (front, era) => {
  const { client } = await connected(front, (await startPuppet("stdio", { eras: era })).target, era)
  const say = [deep("notifications/message"), PROGRESS.replace('"progress":1', `"progress":1,"x":${DEEP}`)]
  expect((await client.call({ ...scripted({ say }), _meta: { progressToken: 1 } })).error).toBeUndefined()
  expect((await client.call()).error).toBeUndefined()
})

it("a server gets an error for a question or an answer that is nested too deeply", async () => {
  const { client } = await connected("stdio", (await startPuppet("http")).target)
  const codeFor = async (ask: string) => JSON.parse((await client.call(scripted({ ask }))).result.answer).error?.code
  expect(await codeFor(`"method":"x/y","params":{"x":${DEEP}}`)).toBe(-32603)
  client.onQuestion = () => `"result":{"x":${DEEP}}`
  expect(await codeFor(ELICITATION)).toBe(-32603)
})

it("one client cannot take up what is remembered of all", async () => {
  const { url } = await startProxy(["--mode", "shared", ...(await startPuppet("http")).target])
  const { error } = await new HttpClient(url).request("initialize", { ...HELLO, padding: "x".repeat(70_000) })
  expect(error.message).toContain("must not exceed 65536 bytes")

  const client = await new HttpClient(url).open()
  const errors = []
  for (let n = 0; n < 70; n++) {
    errors.push((await client.request("resources/subscribe", { uri: `a://${n}`.padEnd(8000, "x") })).error?.code)
  }
  expect([errors[60], errors[69]]).toEqual([undefined, -32602])
})

it("a client's notifications are dropped while 1024 are on their way", async () => {
  let held: number | undefined
  const puppet = await startPuppet("http", { intercept: () => held !== undefined && ++held > 0 })
  const proxy = await startProxy(puppet.target)
  const client = await new HttpClient(proxy.url).open()
  held = 0
  const batch = JSON.stringify(Array.from({ length: 50 }, () => ({ jsonrpc: "2.0", method: "x/y" })))
  for (let n = 0; n < 22; n++) await client.send(batch)
  await eventually(() => expect(proxy.output.stderr).toContain("Further ones are dropped"))
  // The session's GET stream may be among them.
  expect(held).toBeLessThanOrEqual(1025)
  await proxy.stop("SIGKILL")
})

it("questions that clients have abandoned do not silence later ones", async () => {
  const { url } = await startProxy((await startPuppet("http")).target)
  const ask = async () => (await new HttpClient(url, "modern").call(scripted({ ask: ELICITATION }))).result.resultType
  await Promise.all(Array.from({ length: 260 }, ask))
  expect(await ask()).toBe("input_required")
})

it("on a shared child, a question that has been open for --timeout gives way to another client's", async () => {
  const puppet = await startPuppet("stdio")
  const { url } = await startProxy(["--timeout", "1s", ...puppet.target])
  const params = scripted({ ask: ELICITATION })
  const abandoned = (await new HttpClient(url, "modern").call(params)).result
  const other = new HttpClient(url, "modern")
  await eventually(async () => expect((await other.call(params)).result.resultType).toBe("input_required"))

  const { result } = await other.call({ ...params, requestState: abandoned.requestState, inputResponses: {} })
  expect(JSON.parse(result.answer).error.message).toContain("other clients need this session")
})
