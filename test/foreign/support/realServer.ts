/** A server's process on a loopback port, which a test can kill and start again. */
import { type ChildProcess, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync } from "node:fs"
import { connect } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createSessionPool, Endpoint, type SessionPool } from "mcp-sessions/promise"
import { onTestFinished, vi } from "vitest"
import { patient } from "../../support/pool.ts"
import { freePort } from "../../support/storeServers.ts"

export interface Program {
  readonly command: string
  readonly args: ReadonlyArray<string>
  readonly cwd: string
  /** The whole of its environment. */
  readonly env: Record<string, string>
}

/** Polls on the real clock, for as long as a slow start on a loaded machine may take. */
export const eventually = <A>(check: () => A | Promise<A>): Promise<A> =>
  vi.waitFor(check, { timeout: 60_000, interval: 25 })

/** A folder that is removed after the test. */
export const scratchFolder = (): string => {
  const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-foreign-"))
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }))
  return folder
}

/** A pool that outlasts a server's restart, and is shut down after the test. */
export const poolOn = async (endpoint: Endpoint, options: Partial<SessionPool.Options> = {}): Promise<SessionPool> => {
  const pool = await createSessionPool({ endpoint, retry: patient, logger: () => {}, ...options })
  onTestFinished(() => pool.shutdown())
  return pool
}

export const stdioOf = ({ command, args, cwd, env }: Program): Endpoint => Endpoint.stdio(command, args, { cwd, env })

const accepts = async (port: number): Promise<boolean> => {
  const socket = connect(port, "127.0.0.1")
  await once(socket, "connect")
  socket.destroy()
  return true
}

/** Starts a server, which is killed after the test. */
export const startServer = async (programOn: (port: number) => Program) => {
  const port = await freePort()
  const { command, args, cwd, env } = programOn(port)
  let child: ChildProcess
  let output = ""
  const hasExited = (): boolean => child.exitCode !== null || child.signalCode !== null

  const start = async (): Promise<void> => {
    child = spawn(command, args, { cwd, env, stdio: ["ignore", "ignore", "pipe"] })
    child.stderr!.on("data", (chunk) => {
      output = (output + chunk).slice(-4000)
    })
    await eventually(() => hasExited() || accepts(port))
    if (hasExited()) throw new Error(`${command} exited:\n${output}`)
  }

  const kill = async (): Promise<void> => {
    if (hasExited()) return
    child.kill("SIGKILL")
    await once(child, "exit")
  }

  onTestFinished(kill)
  await start()
  return { origin: `http://127.0.0.1:${port}`, start, kill, freeze: () => child.kill("SIGSTOP") }
}

export type RealServer = Awaited<ReturnType<typeof startServer>>
