/**
 * Compares the public API with `api.txt`: each entry point's names, and the declarations that they reach, without
 * comments. After a change that breaks no program, record it with `npm run api -- --update`.
 */
import { execFileSync, spawnSync } from "node:child_process"
import { readFileSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join, relative } from "node:path"
import manifest from "../../package.json" with { type: "json" }

const snapshot = "test/package/api.txt"
const scratch = ".cache/api"

rmSync(scratch, { recursive: true, force: true })
execFileSync("npx", ["tsc", "-p", "tsconfig.build.json", "--removeComments", "--outDir", scratch], { stdio: "inherit" })

const names: Array<string> = []
const files = new Set<string>()
for (const [entry, paths] of Object.entries(manifest.exports)) {
  if (typeof paths === "string") continue
  const module = await import(join(process.cwd(), paths.default.replace("dist", scratch)))
  names.push(`${join(manifest.name, entry)}: ${Object.keys(module).join(", ")}`)
  files.add(join(paths.types.replace("dist", scratch)))
}
for (const file of files) {
  for (const [, path] of readFileSync(file, "utf8").matchAll(/"(\.[^"]+)\.[tj]s"/g)) {
    files.add(join(dirname(file), `${path}.d.ts`))
  }
}

const declarations = [...files].sort().map((file) => `// ${relative(scratch, file)}\n${readFileSync(file, "utf8")}`)
const api = `${names.join("\n")}\n\n${declarations.join("\n")}`
if (process.argv.includes("--update")) writeFileSync(snapshot, api)

if (api === readFileSync(snapshot, "utf8")) {
  console.log(`The API of ${names.length} entry points is as recorded.`)
} else {
  spawnSync("diff", ["-u", snapshot, "-"], { input: api, stdio: ["pipe", "inherit", "inherit"] })
  console.error("The public API has changed. If no program breaks, run: npm run api -- --update")
  process.exitCode = 1
}
