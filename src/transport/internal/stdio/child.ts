/** A server process, in a process group of its own so that `npx` and `sh -c` leave no grandchild behind. */
import type { ChildProcessWithoutNullStreams } from "node:child_process"
import spawn from "cross-spawn"
import { Effect, Latch, type Scope } from "effect"
import type { Fault } from "../channel.ts"
import { adoptGroup, hasGroups, isGroupAlive, killGroup, signalGroup } from "./groups.ts"

export interface Command {
  readonly command: string
  readonly args: ReadonlyArray<string>
  readonly cwd: string | undefined
  readonly env: Readonly<Record<string, string>>
}

interface Child {
  readonly process: ChildProcessWithoutNullStreams
  /** Kills what is left of the group, unless an orderly stop is under way. */
  readonly kill: () => void
}

const AFTER_EOF = 2000
const AFTER_SIGTERM = 2000
const AFTER_SIGKILL = 500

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
  adoptGroup(child)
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
      if (isGroupAlive(child)) {
        child.stdin.end()
        yield* Effect.timeoutOption(exited.await, AFTER_EOF)
        signalGroup(child, "SIGTERM")
        yield* Effect.timeoutOption(closed.await, AFTER_SIGTERM)
        killGroup(child)
      }
      yield* Effect.timeoutOption(exited.await, AFTER_SIGKILL)
      for (const pipe of pipes) pipe.destroy()
    })
  )
  return { process: child, kill: () => stopping || killGroup(child) }
}, Effect.uninterruptible)
