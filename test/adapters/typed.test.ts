import { describe, expect, it } from "@effect/vitest"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js"
import { Effect, Ref, Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"
import fc from "fast-check"
import { type CallToolResult, Endpoint, SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { AgentServer, SessionHost, ToolkitServer } from "mcp-sessions/server"
import { hubOf } from "../hub/support/hub.ts"
import { fakeShop, NOON, Receipt, Shop, SoldOut } from "../server/toolkit/support.ts"
import { withFake } from "../support/pool.ts"

const date = fc.date({ noInvalidDate: true })
const text = fc.string({ unit: "binary", maxLength: 8 })
const finite = fc.double({ noNaN: true, noDefaultInfinity: true }).map((n) => n + 0)
const record = <A>(members: { [K in keyof A]: fc.Arbitrary<A[K]> }, requiredKeys?: Array<keyof A>) =>
  fc.record(members, { noNullPrototype: true, ...(requiredKeys && { requiredKeys }) })

const Tree: Schema.Codec<any> = Schema.Struct({ children: Schema.Array(Schema.suspend(() => Tree)) }).annotate({
  identifier: "shop/Tree"
})

/** Each schema, and values of it. */
const KINDS: Record<string, readonly [Schema.Codec<any, any>, fc.Arbitrary<unknown>]> = {
  string: [Schema.String, fc.oneof(text, fc.json({ maxDepth: 1 }))],
  number: [Schema.Number, fc.double().map((n) => n + 0)],
  boolean: [Schema.Boolean, fc.boolean()],
  nullable: [Schema.NullOr(Schema.String), fc.option(fc.constantFrom("null", ""))],
  bigint: [Schema.BigInt, fc.bigInt()],
  date: [Schema.Date, date],
  bytes: [Schema.Uint8Array, fc.uint8Array()],
  array: [Schema.Array(Schema.Date), fc.array(date, { maxLength: 3 })],
  tuple: [Schema.Tuple([Schema.String, Schema.Finite]), fc.tuple(text, finite)],
  record: [Schema.Record(Schema.String, Schema.Int), record({ a: fc.integer(), result: fc.integer() }, [])],
  optional: [
    Schema.Struct({ a: Schema.optional(Schema.Date), b: Schema.optionalKey(Schema.NullOr(Schema.String)) }),
    record({ a: date, b: fc.option(text) }, [])
  ],
  wrapperLike: [
    Schema.Struct({ result: Schema.Struct({ result: Schema.Int }) }),
    record({ result: record({ result: fc.integer() }) })
  ],
  union: [
    Schema.Union([Receipt, Schema.Struct({ result: Schema.String }), Schema.String, Schema.Finite]),
    fc.oneof(
      record({ item: text, at: date }).map((fields) => new Receipt(fields)),
      record({ result: text }),
      text,
      finite
    )
  ],
  overlapping: [
    Schema.Union([Schema.Struct({ a: Schema.Int }), Schema.Struct({ a: Schema.Int, b: Schema.Date })]),
    record({ a: fc.integer(), b: date }, ["a"])
  ],
  error: [SoldOut, record({ item: text, until: date }).map((fields) => new SoldOut(fields))],
  recursive: [
    Tree,
    fc.nat(3).map((depth) =>
      Array(depth)
        .fill(0)
        .reduce((child) => ({ children: [child] }), { children: [] })
    )
  ],
  unknown: [Schema.Unknown, fc.oneof(text, fc.constant(null), record({ result: fc.array(fc.boolean()) }))]
}

const Echoes = Toolkit.make(
  ...Object.entries(KINDS).map(([name, [value]]) =>
    Tool.make(name, { parameters: Schema.Struct({ value, fails: Schema.Boolean }), success: value, failure: value })
  )
)
const echo = ({ value, fails }: any) => (fails ? Effect.fail(value) : Effect.succeed(value))
const EchoHandlers = Echoes.toLayer(Object.fromEntries(Object.keys(KINDS).map((name) => [name, echo])))

describe("arguments, results and failures come back as they went", () => {
  it.live.each([
    ["legacy", false],
    ["modern", true]
  ] as const)("%j", ([protocol, multiTurn]) =>
    Effect.gen(function* () {
      const server = ToolkitServer.make({ name: "echoes", toolkit: Echoes, multiTurn })
      const host = yield* SessionHost.make({ server, anonymous: true })
      const { url } = yield* host.listen({ port: 0 })
      const echoes = typed((yield* SessionPool.make({ endpoint: Endpoint.http(url, { protocol }) })).session(), Echoes)
      // The official client checks each result against the listed `outputSchema`.
      const official = new Client({ name: "test", version: "1.0.0" })
      const [near, far] = InMemoryTransport.createLinkedPair()
      yield* host.connect(far)
      yield* Effect.promise(() => official.connect(near).then(() => official.listTools()))
      for (const [name, [schema, values]] of Object.entries(KINDS)) {
        const roundTrips = fc.asyncProperty(values, fc.boolean(), async (value, fails) => {
          const call = echoes[name]!({ value, fails })
          expect(await Effect.runPromise(fails ? Effect.flip(call) : call)).toStrictEqual(value)
          const json = Schema.encodeSync(Schema.toCodecJson(schema))(value)
          const { isError = false } = await official.callTool({ name, arguments: { value: json, fails } })
          expect(isError).toBe(fails)
        })
        yield* Effect.promise(() => fc.assert(roundTrips, { seed: 1, numRuns: 12 }))
      }
    }).pipe(Effect.provide(EchoHandlers))
  )
})

describe("typed, at a server that was not made from the toolkit", () => {
  const said = (text: string): CallToolResult => ({ content: [{ type: "text", text }] })
  const structured = (structuredContent: unknown) => ({ ...said("text"), structuredContent })
  const image = { type: "image", data: "AQID", mimeType: "image/png" } as const
  const Point = Schema.Struct({ x: Schema.Int })

  const Profile = Schema.Struct({ nick: Schema.optionalKey(Schema.String) })

  const outcomeOf = Effect.fnUntraced(function* (options: object, result: CallToolResult) {
    const { pool } = yield* withFake({}, { tools: { it: () => result } })
    const call = typed(pool.session(), Toolkit.make(Tool.make("it", options))).it()
    return yield* Effect.match(call, { onSuccess: (value) => ({ value }), onFailure: (error) => ({ error }) })
  })

  it.effect.each([
    ["structured content", Point, structured({ x: 1 }), { x: 1 }],
    ["JSON in text", Point, said('{"x":1}'), { x: 1 }],
    ["text", Schema.String, said("12"), "12"],
    ["a number in text", Schema.Int, said("12"), 12],
    ["a wrapped value", Schema.Int, structured({ result: 12 }), 12],
    ["a wrapper that is declared", Schema.Struct({ result: Schema.Int }), structured({ result: 12 }), { result: 12 }],
    ["a union that is not wrapped", Schema.NullOr(Point), structured({ x: 1 }), { x: 1 }],
    ["unknown structured content", Schema.Unknown, structured({ result: 1, more: 2 }), { result: 1, more: 2 }],
    ["unknown text", Schema.Unknown, said("12"), "12"],
    ["unknown content", Schema.Unknown, { content: [image] }, [image]],
    ["the text beside an image", Schema.String, { content: [image, ...said("a cat").content] }, "a cat"],
    ["an empty list as no content", Schema.Array(Point), { content: [] }, []],
    [
      "a list beside an image",
      Schema.Array(Profile),
      { content: [image, ...said('[{"nick":"a"}]').content] },
      [{ nick: "a" }]
    ],
    ["nothing", Schema.Void, said("done"), undefined]
  ] as const)("reads %j", ([, success, result, value]) =>
    Effect.map(outcomeOf({ success }, result as CallToolResult), (outcome) => expect(outcome).toStrictEqual({ value }))
  )

  it.effect.each([
    [Point, structured({ x: "one" })],
    [Point, said("x is 1")],
    [Schema.String, structured({ result: 12 })],
    [Schema.NullOr(Profile), structured({ result: { nick: 5 } })],
    [Schema.NullOr(Schema.Record(Schema.String, Schema.Unknown)), structured({ result: "oops" })],
    [Schema.Array(Schema.Struct({ text: Schema.String })), said("Error: no such folder")],
    [Schema.Array(Profile), said('[{"nick":1},{"nick":2}]')],
    [Schema.Array(Profile), { content: [image] } as CallToolResult]
  ] as const)("a result that does not fit is InvalidResult (%#)", ([success, result]) =>
    Effect.map(outcomeOf({ success }, result), (outcome) =>
      expect(outcome).toMatchObject({ error: { _tag: "InvalidResult", reason: "schema", result } })
    )
  )

  const kind = (kind: string) => ({ _meta: { "website.effect/toolError": { kind } } })

  it.effect.each([
    [Point, structured({ x: 1 }), { x: 1 }],
    [Point, said('{"x":1}'), { x: 1 }],
    [Schema.String, { ...said('"no"'), ...kind("failure") }, "no"],
    [Point, { ...said('{"x":1}'), ...kind("internal") }, "ToolError"],
    [Point, said('{"y":1}'), "ToolError"],
    [Point, { ...said('{"x":1}'), _meta: { "mcp-sessions/failure": { y: 1 } } }, "ToolError"],
    [Schema.String, said("The server is on fire."), "ToolError"]
  ] as const)("an error is a declared failure only if it holds one (%#)", ([failure, result, expected]) =>
    Effect.map(outcomeOf({ failure }, { ...result, isError: true }), ({ error }: any) =>
      expect(error._tag ?? error).toEqual(expected)
    )
  )

  it.effect("sends nothing until it is called, nor bad arguments, nor a member that is undefined", () =>
    Effect.gen(function* () {
      const { pool, fake, sent } = yield* withFake()
      const parameters = Schema.Struct({ text: Schema.NonEmptyString, to: Schema.optional(Schema.String) })
      const Echo = Toolkit.make(Tool.make("echo", { parameters, success: Schema.String }))
      const { echo } = typed(pool.session(), Echo)
      const misspelt = typed(pool.session(), Echo, { prefx: "" } as never).echo({ text: "a" })
      expect([yield* Effect.flip(echo({ text: "" })), yield* Effect.flip(misspelt)]).toMatchObject([
        { _tag: "RequestError", reason: "arguments", message: expect.stringContaining('["text"]') },
        { _tag: "RequestError", reason: "arguments", message: expect.stringContaining("prefx") }
      ])
      expect(yield* fake.requests).toEqual([])
      expect(yield* echo({ text: "a", to: undefined })).toBe("a")
      expect((yield* sent("tools/call"))[0]!.params!.arguments).toStrictEqual({ text: "a" })
    })
  )
})

it.effect("typed reaches a server of a hub by its prefix", () =>
  Effect.gen(function* () {
    const { hub } = yield* hubOf({ servers: { shop: { endpoint: (yield* fakeShop("legacy")).endpoint } } })
    const shop = typed(hub.session(), Shop, { prefix: "shop__" })
    expect(yield* shop.buy({ item: "tea" })).toEqual(new Receipt({ item: "tea", at: NOON }))
    expect(yield* Effect.flip(shop.buy({ item: "rum" }))).toBeInstanceOf(SoldOut)
  })
)

it.live("typed follows the conversation of a multiTurn agent", () =>
  Effect.gen(function* () {
    const server = AgentServer.make({ name: "agent", multiTurn: true, run: ({ conversation }) => conversation.id })
    const { url } = yield* (yield* SessionHost.make({ server, anonymous: true })).listen({ port: 0 })
    const session = (yield* SessionPool.make({ endpoint: Endpoint.http(url) })).session()
    const conversationId = yield* Ref.make<string | undefined>(undefined)
    const parameters = Schema.Struct({ request: Schema.String })
    const { agent } = typed(session, Toolkit.make(Tool.make("agent", { parameters, success: Schema.String })), {
      conversationId
    })
    const first = yield* agent({ request: "a" })
    expect([yield* agent({ request: "b" }), yield* Ref.get(conversationId)]).toEqual([first, first])
  })
)
