/** Shows that the linter's rules on imports can fail, on a small tree with the project's own configuration. */
import { spawnSync } from "node:child_process"
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join, resolve } from "node:path"
import { expect, it, onTestFinished } from "vitest"

const FLOORS = [
  "core",
  "protocol",
  "store",
  "transport",
  "client",
  "server",
  "hub",
  "relay",
  "proxy",
  "adapters",
  "cli",
  "testing"
]

/** The files that break `rule`. */
const offenders = (rule: string, files: Record<string, string>): Array<string> => {
  const root = mkdtempSync(join(tmpdir(), "mcp-sessions-floors-"))
  onTestFinished(() => rmSync(root, { recursive: true }))
  cpSync("biome.json", join(root, "biome.json"))
  for (const [path, text] of Object.entries({ ...files, "package.json": "{}" })) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), text)
  }
  const args = ["lint", "--vcs-enabled=false", "--reporter=github", "--max-diagnostics=none", "src"]
  const { stdout } = spawnSync(resolve("node_modules/.bin/biome"), args, { cwd: root, encoding: "utf8" })
  return [...stdout.matchAll(new RegExp(`${rule},file=.*?(src/[^,]+)`, "g"))].map((match) => match[1]!).sort()
}

it("every folder of the source is a floor", () => {
  expect(FLOORS).toEqual(expect.arrayContaining(readdirSync("src").filter((name) => name !== "index.ts")))
})

it("an import from a later floor is refused, and so is one between the server and the client or the hub", () => {
  const pairs = FLOORS.flatMap((from) => FLOORS.filter((to) => to !== from).map((to) => [from, to] as const))
  const pathOf = ([from, to]: readonly [string, string]) => `src/${from}/internal/to-${to}.ts`
  const files = pairs.map((pair) => [pathOf(pair), `export type { A } from "../../${pair[1]}/internal/a.ts"\n`])
  const refused = pairs.filter(
    ([from, to]) =>
      FLOORS.indexOf(to) > FLOORS.indexOf(from) || ["server client", "hub server"].includes(`${from} ${to}`)
  )
  expect(offenders("noRestrictedImports", Object.fromEntries(files))).toEqual(refused.map(pathOf).sort())
})

it("a circle of types is refused", () => {
  const files = {
    "src/core/a.ts": 'import type { B } from "./b.ts"\nexport type A = { b: B }\n',
    "src/core/b.ts": 'import type { A } from "./a.ts"\nexport type B = { a: A }\n'
  }
  expect(offenders("noImportCycles", files)).toEqual(Object.keys(files))
})
