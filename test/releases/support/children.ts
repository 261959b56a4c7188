/** Runs the files of `programs/` as child processes, each on the package of the project that it is given. */
import { fork } from "node:child_process"
import { once } from "node:events"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { onTestFinished } from "vitest"
import { Wire } from "../../server/support/wire.ts"
import type { Entry, HostOptions } from "../programs/host.ts"
import { CACHE, type Project } from "./projects.ts"

export interface Child {
  /** Calls one of the functions that the program gave to `answerParent`. */
  readonly call: (name: string, ...args: Array<unknown>) => Promise<any>
  readonly kill: () => Promise<void>
}

/** Waits until the program is ready. It is killed when the test ends. */
export const startChild = async ({ name, folder }: Project, program: string, options: object): Promise<Child> => {
  const child = fork(join(folder, "programs", `${program}.js`), [JSON.stringify(options)], { execArgv: [] })
  const exited = once(child, "exit")
  const kill = async (): Promise<void> => {
    child.kill("SIGKILL")
    await exited
  }
  onTestFinished(kill)
  const unlessExited = <A>(promise: Promise<A>): Promise<A> =>
    Promise.race([promise, exited.then(() => Promise.reject(new Error(`${program} on ${name} has exited.`)))])
  await unlessExited(once(child, "message"))

  const waiting: Array<(reply: any) => void> = []
  child.on("message", (reply: any) => waiting[reply.id]!(reply))
  const call: Child["call"] = async (method, ...args) => {
    const reply = new Promise<any>((resolve) => child.send({ id: waiting.push(resolve) - 1, method, args }))
    const { value, error } = await unlessExited(reply)
    if (error) throw new Error(`${method} failed on ${name}: ${error}`)
    return value
  }
  return { call, kill }
}

/** Replicas of `programs/host.ts`, with a namespace and a journal of their own. */
export const deployment = (store: string) => {
  const namespace = crypto.randomUUID()
  const journal = join(CACHE, `${namespace}.journal`)
  writeFileSync(journal, "")
  return {
    start: async (project: Project, own: Partial<HostOptions> = {}) => {
      const child = await startChild(project, "host", { store, namespace, journal, ...own })
      const [agent, multiTurn, sdk] = (await child.call("urls")).map((url: string) => Wire.to(url))
      return { ...child, name: project.name, agent: agent as Wire, multiTurn: multiTurn as Wire, sdk: sdk as Wire }
    },
    entries: (): Array<Entry> =>
      readFileSync(journal, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
  }
}

export type Replica = Awaited<ReturnType<ReturnType<typeof deployment>["start"]>>

export const as = (principal: string, wire: Wire): Wire => wire.with({ "x-user": principal })
