/** Bundles a test's program, so that a child process starts in a fraction of the time that it takes through tsx. */
import { mkdirSync, renameSync, writeFileSync } from "node:fs"
import { dirname, join, relative } from "node:path"
import { fileURLToPath } from "node:url"
import { build } from "esbuild"

const ROOT = fileURLToPath(new URL("../..", import.meta.url))

const bundle = async (source: string): Promise<string> => {
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(source)],
    tsconfig: join(ROOT, "tsconfig.json"),
    bundle: true,
    write: false,
    format: "esm",
    platform: "node",
    target: "node20",
    mainFields: ["module", "main"],
    // SQLite's driver is native code.
    external: ["libsql"],
    // The program finds the files beside its source.
    define: { "import.meta.url": JSON.stringify(source) },
    // Some of the packages are CommonJS, and require Node's own modules.
    banner: { js: 'import{createRequire as __require_}from"node:module";const require=__require_(import.meta.url);' }
  })
  const path = join(ROOT, ".cache/programs", `${relative(ROOT, fileURLToPath(source))}.mjs`)
  mkdirSync(dirname(path), { recursive: true })
  // Another worker may be starting the same program, and must not read half a file.
  writeFileSync(`${path}.${process.pid}`, outputFiles[0]!.contents)
  renameSync(`${path}.${process.pid}`, path)
  return path
}

const bundles = new Map<string, Promise<string>>()

/** The path of one file that holds the program at `source` and all that it imports. Plain `node` runs it. */
export const bundled = ({ href: source }: URL): Promise<string> => {
  if (!bundles.has(source)) bundles.set(source, bundle(source))
  return bundles.get(source)!
}
