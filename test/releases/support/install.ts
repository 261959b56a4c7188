/** A vitest global setup: builds today's package and each release, and installs each in a project of its own. */
import { execFileSync, spawnSync } from "node:child_process"
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { CACHE, type Project, type Release, ROOT, releases, today, tool } from "./projects.ts"

const BUILD = "scripts/build.mjs"

const extract = ({ commit, source }: Release): void => {
  if (spawnSync("git", ["cat-file", "-e", `${commit}^{commit}`], { cwd: ROOT }).status !== 0) {
    throw new Error(
      `The release ${commit} is not in this checkout's git history. Use a full clone, or run: git fetch --unshallow`
    )
  }
  mkdirSync(source)
  const archive = execFileSync("git", ["archive", commit], { cwd: ROOT, maxBuffer: 2 ** 28 })
  execFileSync("tar", ["-x", "-C", source], { input: archive })
}

const install = (source: string, { folder }: Project): void => {
  const installed = join(folder, "node_modules/mcp-sessions")
  const dist = join(installed, "dist")
  // The first release has no script, and is built by the compiler alone.
  if (existsSync(join(source, BUILD))) execFileSync(process.execPath, [BUILD, dist], { cwd: source, stdio: "inherit" })
  else execFileSync(tool("tsc"), ["-p", join(source, "tsconfig.build.json"), "--outDir", dist], { stdio: "inherit" })
  cpSync(join(source, "package.json"), join(installed, "package.json"))

  // Without a manifest and a tsconfig of its own, the project would resolve "mcp-sessions" to the repository.
  const { paths: _, ...compilerOptions } = JSON.parse(
    readFileSync(join(source, "tsconfig.json"), "utf8")
  ).compilerOptions
  writeFileSync(join(folder, "package.json"), JSON.stringify({ private: true, type: "module" }))
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, include: ["programs"] }))
  cpSync(join(ROOT, "test/releases/programs"), join(folder, "programs"), { recursive: true })
  // A type error is for `programs.test.ts` to report, so that the other tests still run.
  execFileSync(tool("tsc"), ["-p", folder, "--noCheck", "--noEmit", "false"], { stdio: "inherit" })
}

export default (): void => {
  rmSync(CACHE, { recursive: true, force: true })
  mkdirSync(CACHE, { recursive: true })
  for (const release of releases) extract(release)
  for (const release of releases) install(release.source, release)
  install(ROOT, today)
}
