import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Schema, Stream } from "effect"
import { LanguageModel, Prompt, Response, Tool, Toolkit } from "effect/ai"
import { Retry } from "mcp-sessions"
import { merge, recoverIfNotRun, toolkit } from "mcp-sessions/ai"
import { fakeNamed, hubOf, namesOf } from "../hub/support/hub.ts"
import { advance, never, settle, textOf, withFake } from "../support/pool.ts"

/** A model that calls these tools, and keeps what it was shown. */
const scripted = Effect.fnUntraced(function* (...calls: Array<readonly [name: string, params?: unknown]>) {
  const shown: Array<LanguageModel.ProviderOptions> = []
  const answer = (options: LanguageModel.ProviderOptions): any => {
    shown.push(options)
    if (shown.length > 1) return []
    return calls.map(([name, params = {}], n) => ({ type: "tool-call", id: `call-${n}`, name, params }))
  }
  const model = yield* LanguageModel.make({
    generateText: (options) => Effect.succeed(answer(options)),
    streamText: (options) => Stream.fromIterable(answer(options))
  })
  const generate = (toolkit: any, prompt: Prompt.RawInput = "Go") =>
    LanguageModel.generateText({ prompt, toolkit }).pipe(Effect.provideService(LanguageModel.LanguageModel, model))
  /** Runs the calls, and gives their results as the model reads them on its next turn. */
  const readBack = Effect.fnUntraced(function* (toolkit: any) {
    yield* generate(toolkit, Prompt.fromResponseParts((yield* generate(toolkit)).content))
    return shown[1].prompt.content.flatMap((message) => (message.role === "tool" ? message.content : [])) as Array<any>
  })
  return { model, shown, generate, readBack }
})

const read = (part: any) => Prompt.toolModelOutputToText(part.modelOutput)

describe("toolkit", () => {
  it.effect("offers the server's tools with their schemas, and runs them on one session", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake()
      const session = pool.session()
      const { shown, readBack } = yield* scripted(["echo", { text: "hi" }], ["count"], ["count"])
      const results = yield* readBack(toolkit(session))
      assert.sameMembers(results.map(read), ["hi", "1", "2"])
      assert.deepStrictEqual(
        shown[0].tools.map((tool) => [tool.name, Tool.getJsonSchema(tool), Tool.getStrictMode(tool)]),
        (yield* session.listTools()).map(({ name, inputSchema }) => [name, inputSchema, false])
      )
    })
  )

  it.effect("offers the tools of all of a hub's servers, under the hub's own names", () =>
    Effect.gen(function* () {
      const [files, mail] = [yield* fakeNamed("files"), yield* fakeNamed("mail", { "send.now": () => "sent" })]
      const session = (yield* hubOf({ servers: { files: files.entry, "my mail": mail.entry } })).hub.session()
      const names = namesOf(yield* session.listTools())
      const { readBack } = yield* scripted(...names.map((name) => [name] as const))
      assert.sameMembers((yield* readBack(toolkit(session))).map(read), ["files", "mail", "sent"])
    })
  )

  it.effect("gives a ToolError to the model as a failed result", () =>
    Effect.gen(function* () {
      const result = { content: [{ type: "text" as const, text: "No such city" }], isError: true }
      const { pool } = yield* withFake({}, { tools: { weather: () => ({ ...result, _meta: { mine: 1 } }) } })
      const [part] = yield* (yield* scripted(["weather"])).readBack(toolkit(pool.session()))
      assert.deepStrictEqual([part.isFailure, part.result.result, read(part)], [true, result, "No such city"])
    })
  )

  it.effect("gives results that a response can be stored with", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake()
      const tools = yield* toolkit(pool.session())
      const { toolResults } = yield* (yield* scripted(["fail"], ["count"])).generate(tools)
      const stored = yield* Schema.encodeUnknownEffect(Schema.Array(Response.AllParts(tools)))(toolResults)
      assert.sameMembers(
        JSON.parse(JSON.stringify(stored)).map(({ isFailure }) => isFailure),
        [true, false]
      )
    })
  )

  it.effect("gives the model what recover makes of a failure", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      const tools = yield* toolkit(pool.session(), {
        recover: ({ error, tool, args }) => `${error._tag} ${tool.name} ${args.n}`
      })
      yield* fake.failNext({ type: "cut", method: "tools/call" })
      const [part] = yield* (yield* scripted(["count", { n: 1 }])).readBack(tools)
      assert.deepStrictEqual([part.isFailure, read(part)], [true, "OutcomeUnknown count 1"])
      assert.strictEqual(read((yield* (yield* scripted(["fail"])).readBack(tools))[0]), "Session not found")
    })
  )

  it.effect.each([
    [{ type: "status", status: 429 }, "busy"],
    [{ type: "status", status: 401 }, "credentials"],
    [{ type: "status", status: 404 }, undefined],
    [{ type: "cut" }, undefined],
    [{ type: "status", status: 500 }, undefined],
    [{ type: "status", status: 400, body: '{"jsonrpc":"2.0","error":{"code":-32602,"message":"Bad"}}' }, undefined]
  ] as const)("recoverIfNotRun takes a failure only if the tool did not run: %j", ([fault, advice]) =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* withFake({ retry: never, onLost: "fail" })
      const tools = yield* toolkit(pool.session(), { recover: recoverIfNotRun })
      yield* fake.failNext({ ...fault, method: "tools/call" })
      const results = (yield* scripted(["count"])).readBack(tools)
      if (!advice)
        return assert.oneOf((yield* Effect.flip(results))._tag, ["OutcomeUnknown", "RequestError", "SessionTerminated"])
      const [part] = yield* results
      assert.match(read(part), new RegExp(`^The tool did not run.*${advice}`))
      assert.notInclude(JSON.stringify(part), "fake-")
      assert.strictEqual(yield* runs, 0)
    })
  )

  it.live("recoverIfNotRun leaves a lost lease to the program, whose workflow then starts again", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      let attempts = 0
      const [part] = yield* Retry.workflow(
        Effect.gen(function* () {
          const tools = yield* toolkit(yield* pool.lease(), { recover: recoverIfNotRun })
          if (attempts++ === 0) yield* fake.forgetSessions
          return yield* Stream.runCollect(yield* tools.handle("count", {}))
        })
      )
      assert.deepStrictEqual([read(part), attempts], ["1", 2])
    })
  )

  it.effect("recoverIfNotRun takes the model's bad arguments, and not the program's bad options", () =>
    Effect.gen(function* () {
      const session = (yield* withFake()).pool.session()
      const tools = toolkit(session, { recover: recoverIfNotRun })
      assert.include(read((yield* (yield* scripted(["echo", "text"])).readBack(tools))[0]), "must be a JSON object")
      const misused = toolkit(session, { recover: recoverIfNotRun, callOptions: () => ({ timeout: -1 }) })
      assert.strictEqual((yield* Effect.flip((yield* scripted(["count"])).generate(misused)))._tag, "RequestError")
    })
  )

  it.effect("fails the program with any other failure, and runs the tool once", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* withFake()
      const tools = yield* toolkit(pool.session())
      yield* fake.failNext({ type: "cut", method: "tools/call" })
      assert.strictEqual((yield* Effect.flip((yield* scripted(["count"])).generate(tools)))._tag, "OutcomeUnknown")
      assert.strictEqual(yield* runs, 1)
      const refused = yield* Effect.flip((yield* scripted(["echo", "not an object"])).generate(tools))
      assert.deepInclude(refused, { _tag: "RequestError", reason: "arguments" })
    })
  )

  it.effect("tells the two apart in a stream too", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      const tools = yield* toolkit(pool.session())
      const stream = (name: string) =>
        Effect.flatMap(scripted([name]), ({ model }) =>
          Stream.runCollect(model.streamText({ prompt: "Go", toolkit: tools }))
        )
      assert.deepInclude((yield* stream("fail")).at(-1), { type: "tool-result", isFailure: true })
      yield* fake.failNext({ type: "status", status: 401, method: "tools/call" })
      assert.strictEqual((yield* Effect.flip(stream("count")))._tag, "Unauthorized")
    })
  )

  it.effect("goes on when the server forgets the session", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      const tools = yield* toolkit(pool.session())
      yield* fake.forgetSessions
      const { toolResults } = yield* (yield* scripted(["count"])).generate(tools)
      assert.strictEqual(textOf(toolResults[0].result), "1")
    })
  )

  it.effect("shows the model images as files, and structured content where there is no text", () =>
    Effect.gen(function* () {
      const content = [
        { type: "image", mimeType: "image/png", data: "AQI=" },
        { type: "resource", resource: { uri: "test://a", text: "Inside" } },
        { type: "resource_link", uri: "test://b", name: "b" }
      ] as any
      const { pool } = yield* withFake({}, { tools: { rich: () => ({ content, structuredContent: { n: 1 } }) } })
      const [{ modelOutput }] = yield* (yield* scripted(["rich"])).readBack(toolkit(pool.session()))
      assert.deepStrictEqual(
        modelOutput.map((part) => part.text ?? [part.mediaType, ...part.data]),
        ['{"n":1}', ["image/png", 1, 2], "Inside", '{"uri":"test://b","name":"b"}']
      )
    })
  )

  it.effect("gives every tool a name of its own that providers accept", () =>
    Effect.gen(function* () {
      const names = ["a.b", "a/b", "a_b", "__proto__", `${"x".repeat(70)}1`, `${"x".repeat(70)}2`]
      const { pool } = yield* withFake({}, { tools: Object.fromEntries(names.map((name) => [name, () => name])) })
      const tools = yield* toolkit(pool.session(), { filter: ({ tool }) => names.includes(tool.name) })
      const offered = Object.keys(tools.tools)
      for (const name of offered) assert.match(name, /^[\w-]{1,64}$/)
      const results = yield* (yield* scripted(...offered.map((name) => [name] as const))).readBack(tools)
      assert.sameMembers(results.map(read), names)
    })
  )

  it.effect("runs nothing that needs approval", () =>
    Effect.gen(function* () {
      const { pool, runs } = yield* withFake()
      const tools = toolkit(pool.session(), {
        needsApproval: ({ tool, args }) => tool.name === "echo" && args.text === "rm"
      })
      const { content } = yield* (yield* scripted(["echo", { text: "rm" }], ["echo", { text: "ls" }])).generate(tools)
      assert.deepInclude(
        content.find(({ type }) => type === "tool-approval-request"),
        { toolCallId: "call-0" }
      )
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("gives each call its options", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake()
      const tools = toolkit(pool.session(), { callOptions: () => ({ timeout: "1 second" }) })
      const running = yield* Effect.forkChild((yield* scripted(["sleep", { seconds: 9 }])).generate(tools))
      yield* advance("1 second")
      assert.deepInclude(yield* Effect.flip(Fiber.join(running)), { _tag: "OutcomeUnknown", reason: "timeout" })
    })
  )

  it.effect("cancels the call on the server when the program is interrupted", () =>
    Effect.gen(function* () {
      const { pool, count } = yield* withFake()
      const { generate } = yield* scripted(["sleep", { seconds: 9 }])
      const running = yield* Effect.forkChild(generate(toolkit(pool.session())))
      yield* settle
      yield* Fiber.interrupt(running)
      yield* settle
      assert.strictEqual(yield* count("notifications/cancelled"), 1)
    })
  )

  it.effect("refuses a bad or unknown option by name", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake()
      for (const options of [{ prefix: "a b" }, { prefix: "x".repeat(33) }, { filter: true }, { timeout: 1 }]) {
        const error = yield* Effect.flip(toolkit(pool.session(), options as any))
        assert.deepInclude(error, { _tag: "InvalidConfig", option: Object.keys(options)[0] })
      }
    })
  )
})

describe("merge", () => {
  const Own = Toolkit.make(Tool.make("answer", { success: Schema.Finite }))

  it.effect("joins two servers' tools and the program's own", () =>
    Effect.gen(function* () {
      const [a, b] = [yield* withFake(), yield* withFake()]
      const tools = yield* merge(
        yield* toolkit(a.pool.session(), { prefix: "a_" }),
        yield* toolkit(b.pool.session(), { prefix: "b_" }),
        yield* Effect.provide(Own, Own.toLayer({ answer: () => Effect.succeed(42) }))
      )
      const results = yield* (yield* scripted(["a_count"], ["a_count"], ["b_fail"], ["answer"])).readBack(tools)
      assert.deepStrictEqual([yield* a.runs, yield* b.runs], [2, 1])
      assert.deepInclude(
        results.find(({ name }) => name === "answer"),
        { result: 42 }
      )
      assert.deepInclude(
        results.find(({ name }) => name === "b_fail"),
        { isFailure: true }
      )
      assert.strictEqual((yield* Effect.flip(tools.handle("nothing", {}))).reason._tag, "ToolNotFoundError")
    })
  )

  it.effect("refuses two tools of one name, and a toolkit without handlers", () =>
    Effect.gen(function* () {
      const tools = yield* toolkit((yield* withFake()).pool.session())
      assert.include((yield* Effect.flip(merge(tools, tools))).message, 'two tools are named "echo"')
      assert.include((yield* Effect.flip(merge(tools, Own as any))).message, "with their handlers")
    })
  )
})
