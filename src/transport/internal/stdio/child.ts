/** A server process, in a process group of its own so that `npx` and `sh -c` leave no grandchild behind. */
import type { ChildProcessWithoutNullStreams } from "node:child_process"
import spawn from "cross-spawn"
import { Effect, Latch, type Scope } from "effect"
import type { Fault } from "../channel.ts"

export interface Command {
  readonly command: string
  readonly args: ReadonlyArray<string>
  readonly cwd: string | undefined
  readonly env: Readonly<Record<string, string>>
}

export interface Child {
  readonly process: ChildProcessWithoutNullStreams
  /** Kills what is left of the group, unless an orderly stop is under way. */
  readonly kill: () => void
}

const AFTER_EOF = 2000
const AFTER_SIGTERM = 2000
const AFTER_SIGKILL = 500
const hasGroups = process.platform !== "win32"

const signal = (child: ChildProcessWithoutNullStreams, name: NodeJS.Signals): void => {
  if (child.pid === undefined) return
  try {
    if (hasGroups) process.kill(-child.pid, name)
    else spawn.sync("taskkill", ["/pid", String(child.pid), "/T", "/F"])
  } catch {
    // The group is empty already.
  }
}

/** Groups that have not been killed yet. They do not share our signals, so `process.exit` would orphan them. */
const alive = new Set<ChildProcessWithoutNullStreams>()

const killAll = (): void => alive.forEach(killGroup)

/** Kills a group only once: afterwards its process id may belong to another program. */
const killGroup = (child: ChildProcessWithoutNullStreams): void => {
  if (!alive.delete(child)) return
  if (alive.size === 0) process.off("exit", killAll)
  signal(child, "SIGKILL")
}

const unspawned = ({ command, cwd }: Command, error: unknown): Fault => {
  const code = (error as NodeJS.ErrnoException).code ?? "an error"
  const where = cwd === undefined ? "" : ` in ${JSON.stringify(cwd)}`
  return { _tag: "Unspawned", detail: `${JSON.stringify(command)}${where} (${code === "ENOENT" ? "not found" : code})` }
}

const start = (command: Command): Effect.Effect<ChildProcessWithoutNullStreams, Fault> =>
  Effect.callback((resume) => {
    const fail = (error: unknown): void => resume(Effect.fail(unspawned(command, error)))
    try {
      const { cwd, env } = command
      const child = spawn(command.command, [...command.args], { cwd, env, detached: hasGroups, windowsHide: true })
      child.on("error", fail)
      child.once("spawn", () => resume(Effect.succeed(child as ChildProcessWithoutNullStreams)))
    } catch (error) {
      fail(error)
    }
  })

/** Closing the scope sends EOF, then SIGTERM, then SIGKILL. */
export const spawnChild = Effect.fnUntraced(function* (command: Command): Effect.fn.Return<Child, Fault, Scope.Scope> {
  const child = yield* start(command)
  if (alive.size === 0) process.on("exit", killAll)
  alive.add(child)
  const exited = Latch.makeUnsafe()
  const closed = Latch.makeUnsafe()
  const pipes = [child.stdin, child.stdout, child.stderr]
  let stopping = false
  child.once("exit", () => exited.openUnsafe())
  child.once("close", () => closed.openUnsafe())
  // A broken pipe shows as a failed write or as the exit.
  for (const pipe of pipes) pipe.on("error", () => {})

  yield* Effect.addFinalizer(
    Effect.fnUntraced(function* () {
      stopping = true
      if (alive.has(child)) {
        child.stdin.end()
        yield* Effect.timeoutOption(exited.await, AFTER_EOF)
        signal(child, "SIGTERM")
        yield* Effect.timeoutOption(closed.await, AFTER_SIGTERM)
        killGroup(child)
      }
      yield* Effect.timeoutOption(exited.await, AFTER_SIGKILL)
      for (const pipe of pipes) pipe.destroy()
    })
  )
  return { process: child, kill: () => stopping || killGroup(child) }
}, Effect.uninterruptible)
