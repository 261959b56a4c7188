/** `test/package/install.sh` runs such a line for real. */
import { spawnSync } from "node:child_process"
import { cpSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs"
import { dirname, join, resolve } from "node:path"
import { expect, it } from "vitest"
import { BIN, scratch } from "./support/command.ts"

/** Installs the built command in `holder`, with no driver, and gives what it says of that. */
const refusalIn = (holder: string): string => {
  const own = join(holder, "node_modules/mcp-sessions")
  cpSync(resolve(BIN, "../.."), join(own, "dist"), { recursive: true, filter: (path) => !path.endsWith(".ts") })
  cpSync("package.json", join(own, "package.json"))
  for (const name of ["effect", ...Object.keys(JSON.parse(readFileSync("package.json", "utf8")).dependencies)]) {
    const link = join(holder, "node_modules", name)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(resolve("node_modules", name), link)
  }
  const args = [join(own, "dist/cli/bin.js"), "proxy", "http://127.0.0.1:1/mcp", "--store", "redis://127.0.0.1:1"]
  return spawnSync(process.execPath, args, { encoding: "utf8", env: {} }).stderr
}

it("a global command asks for its driver to be installed globally", () => {
  const prefix = realpathSync(scratch())
  expect(refusalIn(join(prefix, "lib"))).toBe(
    `mcp-sessions: the Redis driver is not installed. Run: npm install --global --prefix ${prefix} redis\n`
  )
})

it("a project's command names that project, in quotes if need be", () => {
  const project = join(realpathSync(scratch()), "my $& app")
  mkdirSync(project)
  writeFileSync(join(project, "package.json"), "{}")
  expect(refusalIn(project)).toContain(`Run: npm install --prefix '${project}' redis\n`)
})
