import { assert, describe, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Endpoint, type Session, SessionPool } from "mcp-sessions"
import { reply, sdkServer } from "../../support/httpServer.ts"
import { captureLogs } from "../../support/pool.ts"
import { withScript } from "../../support/scripted.ts"

/** What a call gives when a server answers it with `result`. */
const answered = Effect.fnUntraced(function* (result: object, call: (session: Session) => Effect.Effect<unknown, any>) {
  const server = yield* sdkServer()
  const logs = captureLogs()
  const session = (yield* Effect.provide(
    SessionPool.make({ endpoint: Endpoint.http(server.url) }),
    logs.layer
  )).session()
  yield* session.ping()
  server.intercept = ({ res, body }) =>
    body?.id !== undefined && reply(res, 200, { jsonrpc: "2.0", id: body.id, result })
  const outcome: any = yield* Effect.catch(call(session), Effect.succeed)
  return { outcome, logs: logs.lines }
})

const text = (text: string) => ({ type: "text", text })
const OBJECT = { type: "object" }
const callTool = (session: Session) => session.callTool("odd")

describe("a result with odd members", () => {
  it.live.each<[string, object, object]>([
    [
      "null members",
      { content: [{ ...text("a"), annotations: null, _meta: null }], isError: null, _meta: null },
      { content: [text("a")] }
    ],
    [
      "null content",
      { content: null, structuredContent: { a: null } },
      { content: [], structuredContent: { a: null } }
    ],
    [
      "an unknown kind of content",
      { content: [text("a"), { type: "json", json: 1 }, "b", null] },
      { content: [text("a"), text('{"type":"json","json":1}'), text("b")] }
    ],
    [
      "the nulls in an unknown kind of content",
      { content: [{ type: "json", json: { a: null } }] },
      { content: [text('{"type":"json","json":{"a":null}}')] }
    ],
    [
      "optional members of the wrong type",
      {
        content: [
          { type: "resource_link", uri: "a:b", name: "b", size: "12" },
          { type: "resource", resource: { uri: "a:b", text: "t", mimeType: 1 } }
        ],
        _meta: []
      },
      {
        content: [
          { type: "resource_link", uri: "a:b", name: "b" },
          { type: "resource", resource: { uri: "a:b", text: "t" } }
        ]
      }
    ],
    ["bad annotations", { content: [{ ...text("a"), annotations: { priority: "high" } }] }, { content: [text("a")] }]
  ])("is usable: %s", ([, given, expected]) =>
    Effect.map(answered(given, callTool), ({ outcome }) => assert.deepStrictEqual(outcome, expected))
  )

  it.live("still fails with ToolError", () =>
    Effect.map(answered({ content: [{ ...text("no"), annotations: null }], isError: true }, callTool), ({ outcome }) =>
      assert.include(outcome, { _tag: "ToolError" })
    )
  )

  it.live("keeps every tool that has a name, and warns of the rest", () =>
    Effect.gen(function* () {
      const properties = { a: { type: "string", default: null } }
      const tools = [
        { name: "good", inputSchema: { ...OBJECT, properties } },
        { name: "empty", inputSchema: {}, description: null },
        { name: "null", inputSchema: null, outputSchema: null },
        { name: "odd", inputSchema: { properties, required: true }, annotations: "none" },
        { inputSchema: OBJECT }
      ]
      const { outcome, logs } = yield* answered({ tools, nextCursor: null }, (session) => session.listTools())
      assert.deepStrictEqual(outcome, [
        tools[0],
        { name: "empty", inputSchema: OBJECT },
        { name: "null", inputSchema: OBJECT },
        { name: "odd", inputSchema: { ...OBJECT, properties } }
      ])
      assert.lengthOf(logs, 1)
    })
  )

  it.live.each<[string, object, (session: Session) => Effect.Effect<unknown, any>, unknown]>([
    ["an empty list as null", { prompts: null }, (session) => session.listPrompts(), []],
    [
      "resources",
      { resources: [{ uri: "a:b", name: "b", size: "big", mimeType: null }, {}] },
      (session) => session.listResources(),
      [{ uri: "a:b", name: "b" }]
    ],
    [
      "a resource",
      { contents: [{ uri: "a:b", text: "t", blob: null, mimeType: null }] },
      (session) => session.readResource("a:b"),
      { contents: [{ uri: "a:b", text: "t" }] }
    ],
    [
      "a prompt's odd description",
      { description: 5, messages: [] },
      (session) => session.getPrompt("p"),
      { messages: [] }
    ],
    [
      "a prompt",
      { description: null, messages: [{ role: "user", content: "hi" }] },
      (session) => session.getPrompt("p"),
      { messages: [{ role: "user", content: text("hi") }] }
    ]
  ])("is usable for %s", ([, given, call, expected]) =>
    Effect.map(answered(given, call), ({ outcome }) => assert.deepStrictEqual(outcome, expected))
  )
})

describe("InvalidResult carries the result that it refused", () => {
  it.live.each<[string, object, ((session: Session) => Effect.Effect<unknown, any>)?]>([
    ["content that is no list", { content: 7 }],
    ["an isError that is no boolean", { content: [], isError: "yes" }],
    ["more than 10,000 items, of which one is odd", { content: [...Array(10_000).fill(text("")), 1] }],
    ["an unknown resultType", { resultType: "deferred", content: [] }],
    ["a task handle", { task: { taskId: "t1", status: "working" } }],
    ["a task handle with empty content", { content: [], task: { taskId: "t1" } }],
    ["a task in place of a list", { resultType: "task", tools: [] }, (session) => session.listTools()],
    ["a resource with nothing to read", { contents: [{ uri: "a:b" }] }, (session) => session.readResource("a:b")],
    [
      "a misfit of the schema",
      { content: [], structuredContent: {} },
      (session) => session.callTool("a", {}, { schema: Schema.String })
    ]
  ])("%s", ([, given, call = callTool]) =>
    Effect.map(answered(given, call), ({ outcome }) =>
      assert.deepStrictEqual([outcome._tag, outcome.result], ["InvalidResult", given])
    )
  )

  it.effect("an unknown kind of content that nests too deeply to become text", () =>
    Effect.gen(function* () {
      const block = `{"type":"tree","root":${"[".repeat(100_000)}${"]".repeat(100_000)}}`
      const { session } = yield* withScript(
        ({ method, id, write }) =>
          method === "tools/call" &&
          write(`data: {"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":{"content":[${block}]}}\n\n`)
      )
      const error: any = yield* Effect.flip(callTool(session))
      assert.deepStrictEqual([error._tag, error.result.content[0].type], ["InvalidResult", "tree"])
    })
  )

  it.live("but request gives a task handle as it came", () =>
    Effect.map(
      answered({ task: { taskId: "t1" } }, (session) => session.request("tools/call", { name: "a", task: {} })),
      ({ outcome }) => assert.deepStrictEqual(outcome, { task: { taskId: "t1" } })
    )
  )
})
