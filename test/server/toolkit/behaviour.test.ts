/** What a caller sees of a toolkit. Every test runs against a real host and against the fake, so that they cannot drift. */
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Ref } from "effect"
import { type Session, SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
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
      expect(logs).toEqual([expect.stringContaining('the resource "broken" failed')])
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
