/** The generator on schemas and texts of every kind. `test/foreign/toolkits.test.ts` tries it on real servers. */
import { expect, it } from "@effect/vitest"
import { Context, Effect, Schema } from "effect"
import { Tool } from "effect/ai"
import fc from "fast-check"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { toolkitModule } from "../../src/cli/internal/types/toolkitModule.ts"
import { fakeShop, NOON } from "../server/toolkit/support.ts"
import { compiled } from "./support/generated.ts"

const [string, integer] = [{ type: "string" }, { type: "integer" }]
const ref = (name: string) => ({ $ref: `#/$defs/${name}` })
const object = (properties: object, more = {}) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  ...more
})

const $defs = {
  Base: object({ id: integer }),
  Tree: object({ children: { type: "array", items: ref("Tree") } }),
  Json: { anyOf: [string, { type: "array", items: ref("Json") }, { additionalProperties: ref("Json") }] },
  "a/b c": string,
  Loop: { anyOf: [object({ next: ref("Back") }), ref("Back")] },
  Back: { anyOf: [ref("Loop"), string] },
  Bomb: object(Object.fromEntries([..."abcdefgh"].map((name) => [name, { allOf: [ref("Bomb"), ref("Base")] }])))
}

const toolOf = (name: string, value: unknown): any => ({ name, inputSchema: object({ value }, { $defs }) })

const nested = (depth: number): object => (depth === 0 ? string : object({ in: nested(depth - 1) }))

/** A schema, values that it must keep whole, and values that it must refuse. */
const EXPRESSIBLE: Record<string, readonly [unknown, Array<unknown>, Array<unknown>]> = {
  anything: [{}, [1, { a: [] }], []],
  nothing: [false, [], [1]],
  closed: [{ type: "object", additionalProperties: { not: {} } }, [{}], [{ a: 1 }]],
  integer: [{ ...integer, minimum: 0 }, [1], [1.5, "1"]],
  types: [{ type: ["string", "null"] }, ["a", null], [1]],
  nullable: [{ ...string, nullable: true }, ["a", null], [1]],
  enum: [{ enum: ["a", -1, true, null] }, ["a", -1, true, null], ["b"]],
  const: [{ const: "a" }, ["a"], ["b"]],
  optional: [object({ a: string, b: string }, { required: ["a"] }), [{ a: "" }], [{ b: "" }, { a: "", b: 1 }]],
  open: [object({ a: string }, { additionalProperties: true }), [{ a: "", more: 1 }], [{ more: 1 }]],
  record: [{ type: "object", additionalProperties: integer }, [{ a: 1 }], [{ a: "" }]],
  requiredOnly: [{ required: ["a"] }, [{ a: 1, b: 2 }], [{}]],
  tuple: [{ type: "array", prefixItems: [string, integer], items: false }, [["a", 1]], [["a"], [1, "a"]]],
  oldTuple: [{ type: "array", items: [string], minItems: 1, maxItems: 1 }, [["a"]], [[1]]],
  union: [{ oneOf: [object({ a: string }), integer] }, [{ a: "" }, 1], [{ a: 1 }]],
  refined: [object({ a: string }, { anyOf: [object({ b: string })] }), [{ a: "", b: "" }], [{ b: "" }]],
  joined: [{ allOf: [ref("Base"), object({ a: string })] }, [{ id: 1, a: "" }], [{ id: 1 }, { a: "" }]],
  extended: [{ ...ref("Base"), ...object({ a: string }) }, [{ id: 1, a: "" }], [{ a: "" }]],
  alias: [{ allOf: [ref("a~1b%20c")], description: "A name." }, ["a"], [1]],
  recursive: [ref("Tree"), [{ children: [{ children: [] }] }], [{ children: [{}] }]],
  json: [ref("Json"), [{ a: ["b", { c: "d" }] }], [{ a: [1] }]],
  root: [{ anyOf: [integer, { $ref: "#" }] }, [{ value: { value: 1 } }], [{ value: "a" }]]
}

/** A schema, and its warning. */
const INEXPRESSIBLE: Record<string, readonly [unknown, string]> = {
  not: [{ not: string }, 'only by "not"'],
  remote: [{ $ref: "https://example.invalid/schema.json" }, "leads to nothing"],
  inherited: [ref("constructor"), "leads to nothing"],
  loop: [ref("Loop"), "defined as itself"],
  type: [{ type: "decimal" }, "its type"],
  constant: [{ const: [1] }, "a constant"],
  conflict: [{ allOf: [string, integer] }, "cannot be joined"],
  patterns: [{ type: "object", patternProperties: { "^a": string } }, "some properties only"],
  openTuple: [{ type: "array", prefixItems: [string] }, "no fixed length"],
  noSchema: ["string", "not a schema"],
  deep: [nested(1000), "nested more than 24 deep"]
}

it("translates each kind of schema, and makes unknown only what it cannot", async () => {
  const tools = Object.entries({ ...EXPRESSIBLE, ...INEXPRESSIBLE }).map(([name, [value]]) => toolOf(name, value))
  const { source, warnings } = toolkitModule(tools)
  const toolkit = await compiled(source, "tools.not({ value: Symbol() })\n// @ts-expect-error\ntools.not({})")
  for (const [name, [, good, bad]] of Object.entries(EXPRESSIBLE)) {
    const decode = Schema.decodeUnknownSync(toolkit.tools[name].parametersSchema)
    for (const value of good) expect(decode({ value }), name).toEqual({ value })
    for (const value of bad) expect(() => decode({ value }), name).toThrow()
  }
  expect(warnings).toEqual(
    Object.keys(INEXPRESSIBLE)
      .sort()
      .map((name) =>
        expect.stringMatching(`^The tool "${name}": "arguments.value.* as unknown, .*${INEXPRESSIBLE[name]![1]}`)
      )
  )
})

it("bounds a schema that copies itself, and keeps the first of two tools with one name", () => {
  const { source, warnings } = toolkitModule([toolOf("a", ref("Bomb")), toolOf("a", { const: "second" })])
  expect(source.length).toBeLessThan(10_000_000)
  expect(source).not.toContain("second")
  expect(warnings).toContainEqual(expect.stringContaining("more of it is typed as unknown"))
  expect(warnings).toContainEqual(expect.stringContaining("listed more than once"))
  expect(warnings.length).toBeLessThanOrEqual(102)
})

const long = "x".repeat(100_000)

it.each([
  ["description", object({ _: { ...string, description: long } })],
  ["constant", object({ _: { enum: [long] } })],
  ["name", object({ [`_${long}`]: string })],
  ["required list", { required: Array.from({ length: 10_000 }, (_, n) => `n${n}`) }]
])("bounds a schema that copies a long %s", (_, Base) => {
  const tool: any = { name: "a", inputSchema: object({ value: ref("Bomb") }, { $defs: { ...$defs, Base } }) }
  expect(toolkitModule([tool]).source.length).toBeLessThan(10_000_000)
})

it("takes any number for an integer of a result, which may be beyond 2^53", () => {
  const schema: any = object({ ns: integer })
  const { source } = toolkitModule([{ name: "a", inputSchema: schema, outputSchema: schema }])
  expect(source).toMatch(/parameters: [^}]*ns: Schema\.Int.*success: [^}]*ns: Schema\.Finite/s)
})

it("declares and exports a model once, however many tools have a copy of it", async () => {
  const Note = object({ id: integer, folder: ref("Folder") }, { title: "Note", description: "No Schema.Int." })
  const Folder = object({ notes: { type: "array", items: ref("Note") } })
  const models = { $defs: { Note, Folder, Tool: string } }
  const tools: Array<any> = [
    { name: "add", inputSchema: object({ note: ref("Note"), with: ref("Tool") }, models) },
    { name: "get", inputSchema: {}, outputSchema: { ...Note, ...models } },
    { name: "list", inputSchema: {}, outputSchema: object({ folder: ref("Folder") }, { ...models, title: "List" }) }
  ]
  const { source } = toolkitModule(tools)
  expect(source.match(/(?<=^export const )\w+/gm)).toEqual(["Folder", "Note", "Tool_2", "Tools"])
  expect(source).toContain("success: Note\n")
  expect(source).toContain('"No Schema.Int."')
  const toolkit = await compiled(source, 'gives<import("./tools.ts").Note>(tools.get({}))')
  const note = { id: 2 ** 60, folder: { notes: [{ id: 1, folder: { notes: [] } }] } }
  expect(Schema.decodeUnknownSync(toolkit.tools.get.successSchema)(note)).toEqual(note)
})

it("keeps models of one name apart if they differ, be it only in what they refer to", async () => {
  const withId = (name: string, Id: object): any => ({
    name,
    inputSchema: object(
      { value: ref("Outer") },
      { $defs: { Outer: object({ in: ref("Inner") }), Inner: object({ id: ref("Id") }), Id } }
    )
  })
  const { source } = toolkitModule([withId("a", string), withId("b", integer), withId("c", string)])
  expect(source.match(/(?<=^export const )Outer\w*/gm)).toEqual(["Outer", "Outer_2"])
  const { tools } = await compiled(source)
  const takes = (id: unknown) =>
    ["a", "b", "c"].filter((name) => Schema.is(tools[name].parametersSchema)({ value: { in: { id } } }))
  expect([takes(""), takes(1), takes(1.5)]).toEqual([["a", "c"], ["b"], []])
})

it("keeps names and descriptions as text, whatever they hold", async () => {
  const hostile = [
    "__proto__",
    "constructor",
    "Schema",
    "1",
    "*/ throw 1 /*",
    '"); throw 1; ("',
    "`\u0024{1}`",
    "a\nb\\"
  ]
  const unseen = ["\u2063schema 0\u2063", "\u2028", "\u202e", "\u001b[2J", "\u009b", "\ud800", "\u{e0041}"]
  const texts = [
    ...new Set([
      ...hostile,
      ...unseen,
      ...fc.sample(fc.string({ unit: "binary", minLength: 1 }), { seed: 1, numRuns: 20 })
    ])
  ]
  const tools = texts.map((text): any => ({
    name: text,
    title: text,
    description: text,
    inputSchema: object({ [text]: { enum: [text], description: text } }),
    outputSchema: object(
      {
        a: ref(encodeURIComponent(text.toWellFormed().replaceAll("~", "~0").replaceAll("/", "~1"))),
        [text]: { type: text }
      },
      {
        $defs: { [text.toWellFormed()]: object({ [text]: string }) }
      }
    )
  }))
  const { source, warnings } = toolkitModule(tools)
  expect(warnings).toHaveLength(texts.length)
  expect(source.replaceAll("\n", "") + warnings.join("")).not.toMatch(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/u)
  const toolkit = await compiled(source)
  expect(Object.keys(toolkit.tools).sort()).toEqual(texts.toSorted())
  for (const text of texts) {
    const { description, annotations, parametersSchema } = toolkit.tools[text]
    expect([description, Context.get(annotations, Tool.Title)]).toEqual([text, text])
    expect(Object.entries(Schema.decodeUnknownSync(parametersSchema)({ [text]: text }) as object)).toEqual([
      [text, text]
    ])
  }
})

it("writes a module for a server with no tools", () => {
  expect(toolkitModule([]).source).toMatch(
    /\nimport { Toolkit } from "effect\/ai"\n\nexport const Tools = Toolkit.make\(\)\n$/
  )
})

it.effect("gives back the shapes and annotations of a ToolkitServer", () =>
  Effect.gen(function* () {
    const session = (yield* SessionPool.make({ endpoint: (yield* fakeShop("legacy")).endpoint })).session()
    const { source, warnings } = toolkitModule(yield* session.listTools())
    const uses = 'gives<number>(tools.price())\ngives<{ at: string }>(tools.buy({ item: "tea" }))'
    const toolkit = yield* Effect.promise(() => compiled(source, uses))
    const shop: any = typed(session, toolkit)
    expect([yield* shop.price(), yield* shop.buy({ item: "tea" }), warnings]).toEqual([
      3,
      { item: "tea", at: NOON.toISOString() },
      []
    ])
    expect(Context.get(toolkit.tools.price.annotations, Tool.Readonly)).toBe(true)
  })
)
