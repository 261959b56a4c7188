/** Toolkits across languages: modules generated from real servers, and the Python SDK's client at a `ToolkitServer`. */
import { execFile } from "node:child_process"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { everythingPath } from "../../examples/demo/everything.ts"
import { toolkitModule } from "../../src/cli/internal/types/toolkitModule.ts"
import { run } from "../cli/support/command.ts"
import { compiled } from "../cli/support/generated.ts"
import { hostShop, NOON, Shop } from "../server/toolkit/support.ts"
import { gopls } from "./support/gopls.ts"
import { binOf, skips } from "./support/installed.ts"
import { type Program, scratchFolder, stdioOf } from "./support/realServer.ts"

const programAt = (name: string): string => fileURLToPath(new URL(`programs/${name}`, import.meta.url))

/** Has the command print the server's module, compiles that with `uses`, and gives the typed functions. */
const generatedFor = Effect.fnUntraced(function* (program: Program, uses: string) {
  const variables = Object.entries(program.env).flatMap(([name, value]) => ["--env", `${name}=${value}`])
  const args = ["types", ...variables, "--", program.command, ...program.args]
  const { code, stdout, stderr } = yield* Effect.promise(() => run(args))
  expect([code, stderr]).toEqual([0, ""])

  const session = (yield* SessionPool.make({ endpoint: stdioOf(program) })).session()
  const listed = yield* session.listTools()
  expect(toolkitModule(listed.toReversed()).source).toBe(stdout)
  const toolkit = yield* Effect.promise(() => compiled(stdout, uses))
  expect(Object.keys(toolkit.tools)).toEqual(listed.map(({ name }) => name).sort())
  return typed(session, toolkit) as any
})

describe("a generated module compiles, and typed calls its server", () => {
  it.live("server-everything", () =>
    Effect.gen(function* () {
      const tools = yield* generatedFor(
        { command: process.execPath, args: [everythingPath, "stdio"], cwd: ".", env: {} },
        `gives<{ temperature: number }>(tools["get-structured-content"]({ location: "Chicago" }))
        // @ts-expect-error
        tools["get-structured-content"]({ location: "Atlantis" })`
      )
      expect(yield* tools.echo({ message: "hi" })).toBe("Echo: hi")
      expect(yield* tools["get-structured-content"]({ location: "Chicago" })).toMatchObject({
        temperature: expect.any(Number)
      })
      expect(yield* tools["get-tiny-image"]()).toContainEqual(expect.objectContaining({ type: "image" }))
    })
  )

  it.live.skipIf(skips("python"))("FastMCP", () =>
    Effect.gen(function* () {
      const cwd = scratchFolder()
      // FastMCP would otherwise ask the network for a newer version.
      const env = { HOME: cwd, FASTMCP_CHECK_FOR_UPDATES: "off" }
      const tools = yield* generatedFor(
        { command: join(binOf("python"), "python"), args: [programAt("typedServer.py")], cwd, env },
        `gives<number>(tools.add({ a: 1 }))
        gives<ReadonlyArray<readonly [string, number]>>(tools.pairs({ counts: { a: 1 } }))
        // @ts-expect-error
        tools.nest({ name: "up", folder: { name: "a", children: [{ name: 1 }] } })`
      )
      expect(yield* tools.add({ a: 2 })).toBe(3)
      expect(yield* tools.pairs({ counts: { a: 1 } })).toEqual([["a", 1]])
      const folder = { name: "a", size: 1, children: [{ name: "b", size: null, children: [] }] }
      expect(yield* tools.nest({ folder, name: "up" })).toEqual({ name: "up", size: null, children: [folder] })
    })
  )

  it.live.skipIf(skips("go"))("gopls", () =>
    Effect.gen(function* () {
      const tools = yield* generatedFor(gopls(), "// @ts-expect-error\ntools.go_search({ query: 1 })")
      expect(yield* tools.go_search({ query: "CheckOut" })).toContain("shop.go")
      expect(yield* tools.go_workspace()).toContain("shop")
    })
  )
})

it.live.skipIf(skips("python"))("the Python SDK's client lists and calls a ToolkitServer", () =>
  Effect.gen(function* () {
    const { url, events } = yield* hostShop("legacy")
    const calls = [
      ["buy", { item: "tea" }],
      ["price", {}],
      ["nothing", {}],
      ["buy", { item: "rum" }],
      ["buy", {}]
    ]
    const args = [programAt("toolkitClient.py"), url, JSON.stringify(calls)]
    const { stdout } = yield* Effect.promise(() => promisify(execFile)(join(binOf("python"), "python"), args))
    expect(JSON.parse(stdout)).toMatchObject({
      tools: Object.keys(Shop.tools),
      results: [
        { isError: false, structuredContent: { item: "tea", at: NOON.toISOString() } },
        { isError: false, structuredContent: { result: 3 } },
        { isError: false, content: [] },
        { isError: true, content: [{ text: expect.stringContaining("SoldOut") }] },
        { isError: true, content: [{ text: expect.stringContaining('at ["item"]') }] }
      ]
    })
    expect(events.filter((event) => event === "buy")).toHaveLength(1)
  })
)
