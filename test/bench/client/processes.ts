/** The programs in `../programs`, as child processes. They are plain JavaScript, so they load `dist/` as users do. */
import { fork } from "node:child_process"
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"

export interface Program extends AsyncDisposable {
  /** Calls one of the functions that the program serves. */
  readonly ask: <A = void>(method: string, input?: unknown) => Promise<A>
}

export interface Server extends Program {
  readonly port: number
  readonly url: (reply: "json" | "sse" | "modern") => string
  /** Waits until exactly this many GET streams are open. */
  readonly holds: (streams: number) => Promise<void>
}

/** Microseconds per call. */
export interface Cost {
  readonly cpu: number
  readonly wall: number
}

export const CONTENDERS = {
  effect: "mcp-sessions, Effect API",
  promise: "mcp-sessions, Promise API",
  sdk1: "official client 1.x",
  sdk2: "official client 2.x",
  bare: "bare undici POST"
} as const

export type Contender = keyof typeof CONTENDERS

export const pathOf = (program: string): string => fileURLToPath(new URL(`../programs/${program}.js`, import.meta.url))

export const startProgram = async (path: string, ...args: Array<string>): Promise<Program> => {
  // Printing warnings is no part of what a call costs.
  const child = fork(path, args, { execArgv: ["--expose-gc", "--no-warnings"] })
  const exited = new Promise<void>((resolve) => child.once("exit", () => resolve()))
  const waiting = new Map<number, (output: any) => void>()
  let requests = 0
  child.on("message", ({ id, output }: { id: number; output: unknown }) => {
    waiting.get(id)?.(output)
    waiting.delete(id)
  })
  const answer = <A>(id: number): Promise<A> =>
    new Promise((resolve, reject) => {
      waiting.set(id, resolve)
      exited.then(() => reject(new Error(`${[path, ...args].join(" ")} exited before it answered`)))
    })
  await answer(0)
  return {
    ask: (method, input) => {
      child.send({ id: ++requests, method, input })
      return answer(requests)
    },
    [Symbol.asyncDispose]: () => {
      child.kill("SIGKILL")
      return exited
    }
  }
}

export const startServer = async (wanted?: number): Promise<Server> => {
  const program = await startProgram(pathOf("httpServer"))
  const port = await program.ask<number>("listen", wanted)
  const holds = async (streams: number): Promise<void> => {
    for (let tries = 0; (await program.ask<number>("streams")) !== streams; tries++) {
      if (tries === 600) throw new Error(`The server never came to hold ${streams} streams`)
      await sleep(100)
    }
  }
  return { ...program, port, url: (reply) => `http://127.0.0.1:${port}/${reply}`, holds }
}

/** A contender with one client for each URL, and no session yet. */
export const startClient = async (name: Contender, urls: ReadonlyArray<string>, options?: object): Promise<Program> => {
  const program = await startProgram(pathOf("client"), name)
  for (const url of urls) await program.ask("connect", { url, options })
  return program
}
