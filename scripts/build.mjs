/**
 * Builds the package into `dist`, or into the folder that is given: the types, the library, the command, its page.
 * Most of a start goes to finding and loading modules, so the library and the command are both bundled.
 */
import { execFileSync } from "node:child_process"
import { chmodSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createRequire } from "node:module"
import { dirname, join, resolve } from "node:path"
import { build } from "esbuild"

const [out = "dist"] = process.argv.slice(2)
const cli = join(out, "cli")
const tsc = join(dirname(createRequire(import.meta.url).resolve("typescript/package.json")), "bin/tsc")
const manifest = JSON.parse(readFileSync("package.json", "utf8"))

const entryPoints = Object.values(manifest.exports).flatMap(
  (paths) => paths.default?.replace(/^\.\/dist(.*)\.js$/, "src$1.ts") ?? []
)
const common = { format: "esm", platform: "node", target: "node20", logLevel: "warning" }
const bundled = { ...common, bundle: true, splitting: true, legalComments: "none", metafile: true }

/** One name of an import from "effect", as an import from its own module. */
const fromSubpath = (specifier) => {
  const [name, local = name] = specifier.split(" as ")
  return /^[A-Z]/.test(name)
    ? `import * as ${local} from "effect/${name}";`
    : `import { ${specifier} } from "effect/Function";`
}

/** The index of `effect` loads all of its modules. They are the same modules by either path. */
const withSubpaths = (source) =>
  source.replace(/^import \{([^}]*)\} from "effect"/gm, (_, names) =>
    names
      .split(",")
      .map((name) => name.trim())
      .filter((name) => name !== "" && !name.startsWith("type "))
      .map(fromSubpath)
      .join("")
  )

/** `alsoImports` gives, for some source files, others that they are to import too. */
const rewriting = (alsoImports = new Map()) => ({
  name: "rewriting",
  setup: (build) =>
    build.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      const more = (alsoImports.get(path) ?? []).map((file) => `\nexport {} from ${JSON.stringify(resolve(file))}`)
      return { loader: "ts", contents: withSubpaths(readFileSync(path, "utf8")) + more.join("") }
    })
})

/**
 * esbuild makes a chunk for each set of entry points that share a file, which would split the pool in 30. So an entry
 * point that needs a part of the pool is to import all of it, and likewise for what the pool shares with the host.
 */
const wholeChunks = ({ inputs, outputs }) => {
  const reach = (entry) => {
    const files = new Set([entry])
    for (const file of files) {
      for (const { path, kind } of inputs[file].imports) {
        if (kind === "import-statement" && path.startsWith("src/")) files.add(path)
      }
    }
    return files
  }
  const [root, promise, server] = ["src", "src/adapters/promise", "src/server"].map((at) => reach(`${at}/index.ts`))
  const pool = [...root].filter((file) => promise.has(file))
  const groups = [pool.filter((file) => server.has(file)), pool.filter((file) => !server.has(file))]
  const entries = Object.values(outputs).flatMap(({ entryPoint }) => entryPoint ?? [])
  return new Map(
    entries.map((entry) => {
      const needed = reach(entry)
      return [resolve(entry), groups.filter((group) => group.some((file) => needed.has(file))).flat()]
    })
  )
}

const writeLicences = (folder, { inputs }) => {
  const packages = new Set(
    Object.keys(inputs).flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [])
  )
  const licenceOf = (home) => {
    const { name, version, license } = JSON.parse(readFileSync(join(home, "package.json"), "utf8"))
    const file = readdirSync(home).find((each) => /^licen[cs]e/i.test(each))
    return `## ${name} ${version}\n\n${file ? readFileSync(join(home, file), "utf8") : license}\n`
  }
  const licences = [...packages].sort().map(licenceOf).join("\n")
  writeFileSync(join(folder, "LICENSES.md"), `# The packages in the bundle\n\n${licences}`)
}

rmSync(out, { recursive: true, force: true })
execFileSync(process.execPath, [tsc, "-p", "tsconfig.build.json", "--emitDeclarationOnly", "--outDir", out], {
  stdio: "inherit"
})

// Dependencies stay the user's own copies. Only the specification's schemas are taken in, with what they use of zod:
// no user meets those objects.
const onDependencies = {
  ...bundled,
  external: Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies }),
  plugins: [rewriting()]
}

// The entry points share chunks, so each class exists once.
const entries = { ...onDependencies, entryPoints, outbase: "src", outdir: out, chunkNames: "chunks/[name]-[hash]" }
const draft = await build({ ...entries, write: false })
const library = await build({ ...entries, plugins: [rewriting(wholeChunks(draft.metafile))] })
writeLicences(join(out, "chunks"), library.metafile)

// The command's chunks lie beside it, since `root.ts` finds the page from its own location.
await build({ ...onDependencies, entryPoints: ["src/cli/main.ts"], outdir: cli, chunkNames: "main-[hash]" })
await build({ ...common, entryPoints: ["src/cli/bin.ts"], outdir: cli })
chmodSync(join(cli, "bin.js"), 0o755)
cpSync("src/cli/internal/admin/page", join(cli, "internal/admin/page"), { recursive: true })

const command = await build({
  ...bundled,
  entryPoints: { bundle: "src/cli/main.ts" },
  outdir: cli,
  chunkNames: "bundle-[hash]",
  // Names stay, since stack traces and a few checks depend on them.
  minifyWhitespace: true,
  minifySyntax: true,
  mainFields: ["module", "main"],
  // `bin.js` runs the bundle only without a store.
  external: ["*/store/sql.ts", "*/store/redis.ts"],
  // Some of the packages are CommonJS, and require Node's own modules.
  banner: { js: 'import{createRequire as __require_}from"node:module";const require=__require_(import.meta.url);' }
})
writeLicences(cli, command.metafile)
