/** Runs `@modelcontextprotocol/server-everything` on loopback, as a process that can be killed and started again. */
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { fileURLToPath } from "node:url"
import { Effect, type Scope } from "effect"

export const everythingPath = fileURLToPath(
  new URL("../../node_modules/@modelcontextprotocol/server-everything/dist/index.js", import.meta.url)
)

export interface Everything {
  readonly url: string
  /** Sends SIGKILL, and waits for the exit. */
  readonly kill: () => Promise<void>
  /** Starts it again on the same port. */
  readonly start: () => Promise<void>
}

type Transport = "streamableHttp" | "sse"

export const startEverything = async (transport: Transport = "streamableHttp"): Promise<Everything> => {
  let child: ChildProcess
  let port = 0
  const start = (): Promise<void> =>
    new Promise((resolve, reject) => {
      child = fork(everythingPath, [transport], {
        execArgv: ["--require", fileURLToPath(new URL("loopback.cjs", import.meta.url))],
        env: { PORT: String(port) },
        stdio: ["ignore", "ignore", "ignore", "ipc"]
      })
      child.once("exit", (code) => reject(new Error(`server-everything exited with code ${code}`)))
      child.once("message", (bound) => {
        port = Number(bound)
        resolve()
      })
    })
  const kill = async (): Promise<void> => {
    if (child.kill("SIGKILL")) await once(child, "exit")
  }
  await start()
  return { url: `http://127.0.0.1:${port}/${transport === "sse" ? "sse" : "mcp"}`, kill, start }
}

/** `startEverything`, until the scope closes. */
export const runningEverything = (transport?: Transport): Effect.Effect<Everything, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.promise(() => startEverything(transport)),
    (server) => Effect.promise(server.kill)
  )
