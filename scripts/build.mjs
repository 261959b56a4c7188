/** Builds the package into `dist`, or into the folder that is given: the modules, the command's bundle, its page. */
import { execFileSync } from "node:child_process"
import { chmodSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createRequire } from "node:module"
import { dirname, join } from "node:path"
import { build } from "esbuild"

const [out = "dist"] = process.argv.slice(2)
const cli = join(out, "cli")
const tsc = join(dirname(createRequire(import.meta.url).resolve("typescript/package.json")), "bin/tsc")

rmSync(out, { recursive: true, force: true })
execFileSync(process.execPath, [tsc, "-p", "tsconfig.build.json", "--outDir", out], { stdio: "inherit" })
cpSync("src/cli/internal/admin/page", join(cli, "internal/admin/page"), { recursive: true })
chmodSync(join(cli, "bin.js"), 0o755)

const { metafile } = await build({
  entryPoints: { bundle: join(cli, "main.js") },
  outdir: cli,
  chunkNames: "bundle-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  // Names stay, since stack traces and a few checks depend on them.
  minifyWhitespace: true,
  minifySyntax: true,
  legalComments: "none",
  mainFields: ["module", "main"],
  // `bin.js` runs the bundle only without a store.
  external: ["*/store/sql.js", "*/store/redis.js"],
  // Some of the packages are CommonJS, and require Node's own modules.
  banner: { js: 'import{createRequire as __require_}from"node:module";const require=__require_(import.meta.url);' },
  metafile: true,
  logLevel: "warning"
})

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [])
)
const licenceOf = (folder) => {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"))
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each))
  return `## ${name} ${version}\n\n${file ? readFileSync(join(folder, file), "utf8") : license}\n`
}
writeFileSync(
  join(cli, "LICENSES.md"),
  `# The packages in the bundle\n\n${[...packages].sort().map(licenceOf).join("\n")}`
)
