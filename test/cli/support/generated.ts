import { spawnSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { join, resolve } from "node:path"
import { expect, onTestFinished } from "vitest"

/**
 * Compiles a generated module under `strict`, together with `uses`, and gives its toolkit. In those lines `tools` is what
 * `typed` makes of it. The files are inside the repository, so that they find its packages.
 */
export const compiled = async (source: string, uses = ""): Promise<any> => {
  mkdirSync(".cache", { recursive: true })
  const folder = mkdtempSync(resolve(".cache", "generated-"))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  const caller = `import type { Effect } from "effect"
import type { Typed } from "mcp-sessions/ai"
import type { Tools } from "./tools.ts"
declare const tools: Typed<typeof Tools.tools>
declare const gives: <A>(call: Effect.Effect<A, unknown>) => void
${uses}`
  writeFileSync(join(folder, "tools.ts"), source)
  writeFileSync(join(folder, "caller.ts"), caller)
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ extends: "../../tsconfig.json", include: ["*.ts"] }))
  const { status, stdout } = spawnSync("node_modules/.bin/tsc", ["-p", folder], { encoding: "utf8" })
  expect([status, stdout]).toEqual([0, ""])
  return (await import(join(folder, "tools.ts"))).Tools
}
