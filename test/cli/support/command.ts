/** Runs the built command as a child process. It is built into `.cache` whenever a source is newer. */
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync } from "node:fs"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { lock } from "proper-lockfile"
import { onTestFinished, vi } from "vitest"

const FOLDER = resolve(".cache/command")
export const BIN = join(FOLDER, "cli/bin.js")

/** Node 22 and later start the command a quarter faster with it. */
const COMPILE_CACHE = resolve(".cache/compiled")

const changedAt = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

mkdirSync(".cache", { recursive: true })
const unlock = await lock(FOLDER, {
  realpath: false,
  stale: 120_000,
  retries: { retries: 600, factor: 1, minTimeout: 200 }
})
try {
  const sources = readdirSync("src", { recursive: true, encoding: "utf8" }).map((path) => join("src", path))
  const newest = Math.max(...[...sources, "scripts/build.mjs", "package-lock.json"].map(changedAt))
  // The build writes this file last.
  if (newest > changedAt(join(FOLDER, "cli/LICENSES.md"))) {
    execFileSync(process.execPath, ["scripts/build.mjs", FOLDER], { stdio: "inherit" })
  }
} finally {
  await unlock()
}

/** A folder that is removed after the test. */
export const scratch = (): string => {
  const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-cli-"))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Waits until `check` stops throwing. */
export const eventually = <A>(check: () => A | Promise<A>): Promise<A> =>
  vi.waitFor(check, { timeout: 45_000, interval: 20 })

export interface Running {
  readonly child: ChildProcessWithoutNullStreams
  /** All that it has written so far. */
  readonly output: { stdout: string; stderr: string }
  /** Its exit code, or its signal. */
  readonly exited: Promise<number | string>
  readonly stop: (signal?: NodeJS.Signals) => Promise<number | string>
}

/** It sees none of the user's logins, token or network proxy, unless `env` gives them. It is stopped after the test. */
export const launch = (args: ReadonlyArray<string>, env: NodeJS.ProcessEnv = {}): Running => {
  const own = { PATH: process.env.PATH, HOME: scratch(), NODE_COMPILE_CACHE: COMPILE_CACHE, ...env }
  // Optimizing the WebAssembly of undici's parser takes a tenth of a short process's time.
  const child = spawn(process.execPath, ["--liftoff-only", BIN, ...args], { env: own })
  const output = { stdout: "", stderr: "" }
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text
    })
  }
  child.stdin.on("error", () => {})
  const exited = once(child, "close").then(([code, signal]) => code ?? signal)
  const stop = (signal: NodeJS.Signals = "SIGTERM") => {
    child.kill(signal)
    return exited
  }
  onTestFinished(async () => void (await stop()))
  return { child, output, exited, stop }
}

/** Runs it to its end, with `input` as all of its stdin. */
export const run = async (args: ReadonlyArray<string>, env?: NodeJS.ProcessEnv, input = "") => {
  const { child, output, exited } = launch(args, env)
  child.stdin.end(input)
  return { code: await exited, ...output }
}

export interface Listening extends Running {
  readonly url: string
  /** With `--admin`: the URL of the status page. */
  readonly admin: string
}

/** `proxy --listen 0` with these arguments, once it serves. */
export const startProxy = async (args: ReadonlyArray<string>, env?: NodeJS.ProcessEnv): Promise<Listening> => {
  const running = launch(["proxy", ...(args.includes("--listen") ? [] : ["--listen", "0"]), ...args], env)
  const { child, output } = running
  const logged = (words: string) => new RegExp(`${words} (http\\S+)\\n`).exec(output.stderr)?.[1]
  const isReady = () => logged(args.includes("--admin") ? "status page is at" : "Serving MCP at")
  while (!isReady()) {
    if (child.exitCode !== null) throw new Error(`The proxy has exited: ${output.stderr}`)
    await Promise.race([once(child.stderr, "data"), running.exited])
  }
  return { ...running, url: logged("Serving MCP at")!, admin: logged("status page is at") ?? "" }
}
