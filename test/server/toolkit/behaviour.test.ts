/** What a caller sees of a toolkit. Every test runs against a real host and against the fake, so that they cannot drift. */
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Ref, Schema, SchemaGetter } from "effect"
import { Prompt, Tool, Toolkit } from "effect/ai"
import { TestClock } from "effect/testing"
import { Endpoint, type Session, SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { SessionHost, ToolkitServer } from "mcp-sessions/server"
import { FakeServer } from "mcp-sessions/testing"
import { captureLogs } from "../support/app.ts"
import { fakeShop, hostShop, NOON, Receipt, Shop, SoldOut } from "./support.ts"

const SETTINGS = [
  ["host", "legacy"],
  ["host", "modern"],
  ["fake", "legacy"],
  ["fake", "modern"]
] as const

const text = (text: unknown) => ({ type: "text", text })

describe.each(SETTINGS)("a toolkit on the %s (%s)", (kind, era) => {
  const setUp = Effect.fnUntraced(function* (options?: Partial<SessionPool.Options>, multiTurn = false) {
    const { logs, layer } = captureLogs()
    const served = yield* Effect.provide((kind === "host" ? hostShop : fakeShop)(era, multiTurn), layer)
    const pool = yield* SessionPool.make({ endpoint: served.endpoint, ...options })
    const session = pool.session()
    const errorOf = (name: string, args?: object) =>
      Effect.map(Effect.flip(session.callTool(name, args)), (error: any) => error.result ?? error)
    return { ...served, logs, pool, session, errorOf, shop: typed(session, Shop) }
  })

  const answering = (elicitation: Session.Handlers["elicitation"]) => ({ handlers: { elicitation } })

  /** Serves one tool, named `it`, whose result is by default the JSON of its parameters. */
  const serveOne = Effect.fnUntraced(function* (
    tool: object,
    { handler = (params: unknown) => Effect.succeed(JSON.stringify(params)), multiTurn = false, pool = {} }: any = {}
  ) {
    const { logs, layer } = captureLogs()
    const toolkit = Toolkit.make(Tool.make("it", { success: Schema.String, ...tool }))
    const hosted = Effect.gen(function* () {
      const server = ToolkitServer.make({ name: "one", toolkit, multiTurn })
      const { url } = yield* (yield* SessionHost.make({ server, anonymous: true })).listen({ port: 0 })
      return { endpoint: Endpoint.http(url, { protocol: era }) }
    })
    const made: typeof hosted = kind === "host" ? hosted : FakeServer.make({ toolkit, multiTurn, protocol: era })
    const { endpoint } = yield* Effect.provide(made, [toolkit.toLayer({ it: handler }), layer])
    const session = (yield* SessionPool.make({ endpoint, ...(pool as object) })).session()
    const said = (args?: object) =>
      Effect.map(
        Effect.catchTag(session.callTool("it", args), "ToolError", ({ result }) => Effect.succeed(result)),
        ({ content }: any): string => content[0].text
      )
    return { session, logs, said }
  })

  /** A user who never answers. */
  const absentUser = () => {
    const asked = Deferred.makeUnsafe<void>()
    return { asked, options: answering(() => Effect.andThen(Deferred.succeed(asked, undefined), Effect.never)) }
  }

  it.live("is listed with its schemas and annotations", () =>
    Effect.gen(function* () {
      const { session } = yield* setUp()
      const tools = Object.fromEntries((yield* session.listTools()).map((tool) => [tool.name, tool]))
      expect(Object.keys(tools)).toEqual(Object.keys(Shop.tools))
      expect(tools.buy).toMatchObject({
        description: "Buys an item.",
        inputSchema: { type: "object", properties: { item: { type: "string" } }, required: ["item"] },
        outputSchema: { type: "object", required: ["item", "at"] },
        annotations: { readOnlyHint: false, destructiveHint: true }
      })
      expect(tools.price).toMatchObject({
        title: "Price of tea",
        outputSchema: { type: "object", properties: { result: { type: "number" } }, required: ["result"] },
        annotations: { readOnlyHint: true, destructiveHint: false }
      })
      expect(tools.nothing!.inputSchema).toEqual({ type: "object", properties: {} })
      expect(tools.nothing!.outputSchema).toBeUndefined()
      expect(tools.refund!.inputSchema.additionalProperties).toBe(false)
      expect(yield* session.info).toMatchObject({
        instructions: "Buy tea.",
        capabilities: { resources: {}, prompts: {} }
      })
    })
  )

  it.live("gives ordinary results, and typed decodes them", () =>
    Effect.gen(function* () {
      const { session, shop } = yield* setUp()
      const json = { item: "tea", at: NOON.toISOString() }
      const wire = (name: string, args?: object) =>
        Effect.map(session.callTool(name, args), ({ content, structuredContent }) => [content, structuredContent])
      expect(yield* wire("buy", { item: "tea" })).toEqual([[text(JSON.stringify(json))], json])
      expect(yield* wire("price")).toEqual([[text("3")], { result: 3 }])
      expect(yield* wire("refund", { amount: 1 })).toEqual([[text("refunded")], { result: "refunded" }])
      expect(yield* wire("nothing")).toEqual([[], undefined])
      expect(yield* wire("photo")).toEqual([
        [{ type: "image", data: "AQID", mimeType: "image/png" }],
        { result: "a cat" }
      ])
      expect(yield* shop.buy({ item: "tea" })).toStrictEqual(new Receipt({ item: "tea", at: NOON }))
      expect([yield* shop.price(), yield* shop.nothing(), yield* shop.photo()]).toEqual([3, undefined, "a cat"])
    })
  )

  it.live("gives a declared failure as a tool error, and typed decodes it", () =>
    Effect.gen(function* () {
      const { shop, errorOf, logs } = yield* setUp()
      const json = { _tag: "SoldOut", item: "rum", until: NOON.toISOString() }
      const result = yield* errorOf("buy", { item: "rum" })
      expect(result).toMatchObject({
        isError: true,
        content: [text(JSON.stringify(json))],
        _meta: { "mcp-sessions/failure": json, "website.effect/toolError": { kind: "failure", tag: "SoldOut" } }
      })
      expect(result).not.toHaveProperty("structuredContent")
      const failure = yield* Effect.flip(shop.buy({ item: "rum" }))
      expect(failure).toBeInstanceOf(SoldOut)
      expect(failure).toMatchObject({ item: "rum", until: NOON })
      expect([yield* Effect.flip(shop.break({ how: "gently" })), logs]).toEqual(["gently", []])
    })
  )

  it.live.each(["die", "throw", "undeclared", "result"])("logs a defect (%s), and does not show it", (how) =>
    Effect.gen(function* () {
      const { shop, logs } = yield* setUp()
      const error = yield* Effect.flip(shop.break({ how }))
      expect(error).toMatchObject({ _tag: "ToolError", result: { content: [text("The tool failed unexpectedly.")] } })
      expect(JSON.stringify(error)).not.toContain("secret")
      expect(logs).toEqual([expect.stringMatching(/^Error: .*the tool "break" failed/)])
    })
  )

  it.live("names each bad argument, and starts neither the handler nor a conversation", () =>
    Effect.gen(function* () {
      const { errorOf, events } = yield* setUp()
      const said = (name: string, args: object) => Effect.map(errorOf(name, args), ({ content }) => content[0].text)
      expect(yield* said("buy", { count: 1.5 })).toMatch(
        /did not run: Missing key\s+at \["item"\].*integer.*\["count"\]/s
      )
      expect(yield* said("buy", { item: null })).toMatch(/Expected string\s+at \["item"\]/)
      expect(yield* said("refund", { amount: 1, to: "me" })).toContain('["to"]')
      expect(yield* said("raw", { n: "one" })).toMatch(/"n".*integer/s)
      expect(yield* errorOf("steal")).toMatchObject({ code: -32602, serverMessage: "Unknown tool: steal" })
      expect(events).toEqual([])
    })
  )

  it.live("takes null for an optional argument that is left out", () =>
    Effect.gen(function* () {
      const { session, shop } = yield* setUp()
      expect((yield* session.callTool("buy", { item: "tea", count: null })).structuredContent).toMatchObject({
        item: "tea"
      })
      expect(yield* shop.raw({ n: 1 })).toEqual({ n: 1 })
    })
  )

  it.live("leaves out only the nulls that the schema refuses, at any depth", () =>
    Effect.gen(function* () {
      const [note, nullable] = [Schema.optionalKey(Schema.String), Schema.NullOr(Schema.String)]
      const Step = Schema.Union([
        Schema.Struct({ kind: Schema.Literal("set"), note }),
        Schema.Struct({ kind: Schema.Literal("clear"), note: Schema.optionalKey(nullable) })
      ]).annotate({ identifier: "a/Step" })
      const parameters = Schema.Struct({
        parent: nullable,
        owner: Schema.optionalKey(nullable),
        note,
        steps: Schema.optionalKey(Schema.Array(Step)),
        env: Schema.optionalKey(Schema.Record(Schema.String, Schema.String))
      })
      const { said } = yield* serveOne({ parameters })
      const steps = [
        { kind: "set", note: null },
        { kind: "clear", note: null }
      ]
      expect(JSON.parse(yield* said({ parent: null, owner: null, note: null, steps }))).toEqual({
        parent: null,
        owner: null,
        steps: [{ kind: "set" }, { kind: "clear", note: null }]
      })
      expect(yield* said({ parent: null, note: null, env: { A: null } })).toMatch(
        /run: Expected string\s+at \["env"\]\["A"\]$/
      )
    })
  )

  it.live("reads each level of a recursive union once, and names only the first problem of large arguments", () =>
    Effect.gen(function* () {
      let reads = 0
      const tag = Schema.String.check(Schema.makeFilter(() => ++reads > 0))
      const and = Schema.optionalKey(Schema.suspend(() => Filter))
      const Filter: Schema.Codec<any> = Schema.Union([
        Schema.Struct({ field: Schema.String, and }),
        Schema.Struct({ tag, and })
      ]).annotate({ identifier: "Filter" })
      const rows = Schema.optionalKey(Schema.Array(Schema.Struct({ a: Schema.String })))
      const { said } = yield* serveOne({ parameters: Schema.Struct({ filter: Filter, rows }) })
      const of = (depth: number): object => ({ tag: "a", ...(depth > 1 && { and: of(depth - 1) }) })
      expect([JSON.parse(yield* said({ filter: of(12) })), reads]).toEqual([{ filter: of(12) }, 12])
      const problems = (count: number) =>
        Effect.map(said({ filter: of(1), rows: Array(count).fill({}) }), (text) => text.match(/Missing key/g)?.length)
      expect([yield* problems(3), yield* problems(1000)]).toEqual([3, 1])
    })
  )

  it.live.each([false, true])("asks approval for just what the handler gets, visibly (decodes only: %s)", (isOneWay) =>
    Effect.gen(function* () {
      const asked: Array<string> = []
      const pool = answering(({ params }) => ({ action: asked.push(params.message) ? "accept" : "decline" }))
      const oneWay = {
        decode: SchemaGetter.passthrough<string>(),
        encode: SchemaGetter.forbidden<string, string>(() => "no")
      }
      const table = isOneWay ? Schema.decodeTo(Schema.String, oneWay)(Schema.String) : Schema.String
      const { said } = yield* serveOne({ parameters: Schema.Struct({ table }), needsApproval: true }, { pool })
      expect(yield* said({ dryRun: true, table: "\u202eusers" })).toBe('{"table":"\u202eusers"}')
      expect(asked).toEqual(['Allow the tool "it" to run with these arguments?\n{"table":"\\u202eusers"}'])
    })
  )

  it.live("logs a finalizer that dies when its call is cancelled", () =>
    Effect.gen(function* () {
      const started = Deferred.makeUnsafe<void>()
      const handler = () =>
        Effect.onInterrupt(Effect.andThen(Deferred.succeed(started, undefined), Effect.never), () =>
          Effect.die("no rollback")
        )
      const { said, logs } = yield* serveOne({}, { handler })
      const call = yield* Effect.forkChild(said())
      yield* Deferred.await(started)
      yield* Fiber.interrupt(call)
      yield* Effect.promise(() =>
        expect.poll(() => logs, { interval: 5 }).toEqual([expect.stringContaining("being interrupted")])
      )
    })
  )

  it.live("embeds a file that is no image or audio, and links to one that is elsewhere", () =>
    Effect.gen(function* () {
      const mimeType = "application/pdf"
      const files = [new Uint8Array([1, 2, 3]), new URL("s3://bills/1")]
      const toModelOutput = () => files.map((data) => Prompt.filePart({ mediaType: mimeType, fileName: "a b", data }))
      const { session } = yield* serveOne({ toModelOutput })
      expect((yield* session.callTool("it")).content).toEqual([
        { type: "resource", resource: { uri: "attachment:a%20b", mimeType, blob: "AQID" } },
        { type: "resource_link", uri: "s3://bills/1", name: "a b", mimeType }
      ])
    })
  )

  it.live("does not overwrite a record's own conversationId, with multiTurn", () =>
    Effect.gen(function* () {
      const handler = () => Effect.succeed({ conversationId: "mine" })
      const success = Schema.Record(Schema.String, Schema.String)
      const { said, logs } = yield* serveOne({ success }, { handler, multiTurn: true })
      expect([yield* said(), logs.length]).toEqual(["The tool failed unexpectedly.", 1])
    })
  )

  it.effect("interrupts a handler whose call times out, and the outcome is unknown", () =>
    Effect.gen(function* () {
      const { shop, waiting, interrupted } = yield* setUp()
      const call = yield* Effect.forkChild(Effect.flip(shop.wait({}, { timeout: "1 second" })))
      yield* Deferred.await(waiting)
      yield* TestClock.adjust("1 second")
      expect(yield* Fiber.join(call)).toMatchObject({ _tag: "OutcomeUnknown", reason: "timeout" })
      yield* Deferred.await(interrupted)
    })
  )

  // Revision 2026-07-28 has no session to lose, and no request to cancel between two rounds.
  if (era === "legacy") {
    it.live("ends the conversation of a session that is lost, and runs nothing in it", () =>
      Effect.gen(function* () {
        const { session, shop, lose, deleted, events } = yield* setUp({ onLost: "fail" })
        yield* shop.add({ item: "tea" })
        yield* lose((yield* session.info).sessionId!)
        yield* Deferred.await(deleted)
        expect(yield* Effect.flip(shop.buy({ item: "tea" }))).toMatchObject({ _tag: "SessionTerminated" })
        expect(events).toEqual(["create", "close", "delete"])
        expect(yield* shop.add({ item: "gin" })).toEqual(["gin"])
      })
    )

    it.live("frees a multiTurn conversation whose call is cancelled during its handler's question", () =>
      Effect.gen(function* () {
        const { asked, options } = absentUser()
        const { session } = yield* setUp(options, true)
        const shop = typed(session, Shop, { conversationId: yield* Ref.make<string | undefined>(undefined) })
        yield* shop.add({ item: "tea" })
        const call = yield* Effect.forkChild(shop.ask())
        yield* Deferred.await(asked)
        yield* Fiber.interrupt(call)
        expect(yield* shop.add({ item: "rum" })).toEqual(["tea", "rum"])
      })
    )
  }

  it.live("keeps a multiTurn conversation free during an approval, and after its call is cancelled", () =>
    Effect.gen(function* () {
      const { asked, options } = absentUser()
      const { session, events } = yield* setUp(options, true)
      const shop = typed(session, Shop, { conversationId: yield* Ref.make<string | undefined>(undefined) })
      yield* shop.add({ item: "tea" })
      const call = yield* Effect.forkChild(shop.refund({ amount: 20 }))
      yield* Deferred.await(asked)
      yield* shop.add({ item: "rum" })
      yield* Fiber.interrupt(call)
      expect(yield* shop.add({ item: "gin" })).toEqual(["tea", "rum", "gin"])
      expect(events).not.toContain("refund 20")
    })
  )

  it.live("asks once for a multiTurn call's approval, and then runs a handler that asks too", () =>
    Effect.gen(function* () {
      const asked: Array<string> = []
      const actions = ["decline", "decline", "accept", "accept"] as const
      const pool = answering(({ params }) => ({ action: actions[asked.push(params.message) - 1]! }))
      const handler = () =>
        Effect.flatMap(ToolkitServer.current, ({ elicit }) =>
          Effect.map(
            elicit({ message: "Sure?", requestedSchema: { type: "object", properties: {} } }),
            ({ action }) => action
          )
        )
      const { session, said } = yield* serveOne({ needsApproval: true }, { handler, pool, multiTurn: true })
      const { result }: any = yield* Effect.flip(session.callTool("it"))
      const conversationId = result._meta["mcp-sessions/conversationId"]
      expect(yield* said({ conversationId })).toContain("did not approve")
      const { structuredContent } = yield* session.callTool("it", { conversationId })
      expect(structuredContent).toEqual({ result: "accept", conversationId })
      expect(asked.map((message) => message.slice(0, 5))).toEqual(["Allow", "Allow", "Allow", "Sure?"])
    })
  )

  it.live("reports progress, and interrupts a handler whose call is cancelled", () =>
    Effect.gen(function* () {
      const { shop, waiting, interrupted, logs } = yield* setUp()
      const call = yield* Effect.forkChild(shop.wait())
      yield* Deferred.await(waiting)
      // This call is answered while the other still runs.
      const reports: Array<unknown> = []
      yield* shop.price({}, { onProgress: (report) => reports.push(report) })
      expect(reports).toMatchObject([{ progress: 1, message: "looking" }])
      yield* Fiber.interrupt(call)
      yield* Deferred.await(interrupted)
      expect(logs).toEqual([])
    })
  )

  it.live("asks the user twice in one run", () =>
    Effect.gen(function* () {
      const { shop, events } = yield* setUp(
        answering(({ params }) => ({ action: "accept", content: { say: params.message } }))
      )
      expect(yield* shop.ask()).toEqual(["first", "second"])
      expect(events.filter((event) => event === "ask")).toHaveLength(1)
    })
  )

  it.live("runs a tool that needs approval only once the user has accepted", () =>
    Effect.gen(function* () {
      const asked: Array<string> = []
      const actions = ["decline", "cancel", "accept"] as const
      const { shop, events } = yield* setUp(
        answering(({ params }) => ({ action: actions[asked.push(params.message) - 1]! }))
      )
      yield* shop.refund({ amount: 1 })
      for (const amount of [20, 30])
        expect((yield* Effect.flip(shop.refund({ amount }))).message).toContain("did not approve")
      yield* shop.refund({ amount: 40 })
      expect(events.filter((event) => event.startsWith("refund"))).toEqual(["refund 1", "refund 40"])
      expect(asked[2]).toBe('Allow the tool "refund" to run with these arguments?\n{"amount":40}')
    })
  )

  it.live("refuses such a tool to a client that cannot ask", () =>
    Effect.gen(function* () {
      const { shop, events } = yield* setUp()
      expect((yield* Effect.flip(shop.refund({ amount: 20 }))).message).toContain("needs the user's approval")
      expect(events).not.toContain("refund 20")
      expect(yield* shop.ask()).toEqual(["unsupported", "unsupported"])
    })
  )

  it.live("keeps a conversation for as long as its connection, and then closes and deletes it", () =>
    Effect.gen(function* () {
      const { pool, session, shop, events, deleted } = yield* setUp()
      yield* shop.add({ item: "tea" })
      if (era === "legacy") {
        expect(yield* shop.add({ item: "rum" })).toEqual(["tea", "rum"])
        expect((yield* session.readResource("shop://cart")).contents).toEqual([{ uri: "shop://cart", text: "tea,rum" }])
        yield* pool.closeAll()
      }
      yield* Deferred.await(deleted)
      expect(events).toEqual(["create", "close", "delete"])
      expect(yield* shop.add({ item: "gin" })).toEqual(["gin"])
    })
  )

  it.live("continues a multiTurn conversation by its id, which a failure gives too", () =>
    Effect.gen(function* () {
      const { session, shop: forgetful, errorOf } = yield* setUp({}, true)
      const conversationId = yield* Ref.make<string | undefined>(undefined)
      const shop = typed(session, Shop, { conversationId })
      expect(yield* Effect.flip(shop.buy({ item: "rum" }))).toBeInstanceOf(SoldOut)
      const id = yield* Ref.get(conversationId)
      yield* shop.add({ item: "tea" })
      expect(yield* forgetful.add({ item: "gin" })).toEqual(["gin"])
      expect(yield* shop.refund({ amount: 1 })).toBe("refunded")
      expect(yield* session.callTool("add", { item: "rum", conversationId: id })).toMatchObject({
        content: [text('["tea","rum"]'), text(`conversationId: ${id}`)],
        structuredContent: { result: ["tea", "rum"], conversationId: id }
      })
      expect((yield* errorOf("price", { conversationId: "other" })).content[0].text).toContain("unknown or has ended")
      expect((yield* errorOf("price", { conversationId: 1 })).content[0].text).toContain("must be a string")
      const [{ inputSchema, outputSchema }] = (yield* session.listTools()) as [any]
      expect([inputSchema.required, outputSchema.required]).toEqual([["item"], ["item", "at", "conversationId"]])
      expect(inputSchema.properties).toHaveProperty("conversationId")
    })
  )

  it.live("serves resources and templates", () =>
    Effect.gen(function* () {
      const { session, events, logs } = yield* setUp()
      const read = (uri: string) => Effect.map(session.readResource(uri), ({ contents }) => contents[0])
      const refused = (uri: string) => Effect.flip(read(uri))
      expect((yield* session.listResources())[0]).toEqual({
        uri: "shop://terms",
        name: "terms",
        mimeType: "text/plain"
      })
      expect(yield* session.listResourceTemplates()).toEqual([
        { uriTemplate: "shop://items/{item}/{count}", name: "item" }
      ])
      expect(yield* read("shop://terms")).toEqual({ uri: "shop://terms", mimeType: "text/plain", text: "No returns." })
      expect(yield* read("shop://logo")).toEqual({ uri: "shop://logo", blob: "AQID" })
      expect(events).toEqual([])
      expect(yield* read("shop://items/green%20tea/2")).toMatchObject({ text: "green tea: 6" })
      expect(yield* refused("shop://items/tea/many")).toMatchObject({
        code: -32602,
        message: expect.stringContaining("count")
      })
      for (const uri of ["shop://none", "shop://items/%/1", `shop://items/${"a".repeat(2048)}/1`]) {
        expect(yield* refused(uri)).toMatchObject({
          code: era === "modern" ? -32602 : -32002,
          serverMessage: "Resource not found"
        })
      }
      expect([yield* refused("shop://closed"), logs]).toMatchObject([{ serverMessage: "Closed today." }, []])
      expect(yield* refused("shop://broken")).toMatchObject({ serverMessage: "The server failed unexpectedly." })
      expect(yield* refused("shop://lost")).toMatchObject({ serverMessage: "The server failed unexpectedly." })
      expect(logs).toEqual(["broken", "lost"].map((name) => expect.stringContaining(`the resource "${name}" failed`)))
    })
  )

  it.live("serves prompts, and completes parameters", () =>
    Effect.gen(function* () {
      const { session } = yield* setUp()
      const parameters = [
        { name: "item", description: "What.", required: true },
        { name: "count", required: false }
      ]
      expect(yield* session.listPrompts()).toEqual([{ name: "order", description: "Orders.", arguments: parameters }])
      const { messages } = yield* session.getPrompt("order", { item: "tea", count: "2" })
      expect(messages).toEqual([{ role: "user", content: text("Order 3 tea.") }])
      for (const name of ["order", "other"])
        expect(yield* Effect.flip(session.getPrompt(name))).toMatchObject({ code: -32602 })
      const complete = (ref: any, name: string) =>
        Effect.map(
          session.complete({ ref, argument: { name, value: "t" }, context: { arguments: { item: "tea" } } }),
          ({ completion }) => completion
        )
      expect((yield* complete({ type: "ref/prompt", name: "order" }, "count")).values).toEqual(["1 tea"])
      expect((yield* complete({ type: "ref/prompt", name: "order" }, "constructor")).values).toEqual([])
      const many = yield* complete({ type: "ref/resource", uri: "shop://items/{item}/{count}" }, "item")
      expect([many.values.length, many.values[0], many.total, many.hasMore]).toEqual([100, "t0", 150, true])
    })
  )
})
