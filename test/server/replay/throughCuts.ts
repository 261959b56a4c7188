/** Sends unsafe calls from a real pool to real hosts, through a TCP relay that cuts connections at random bytes. */
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { type AddressInfo, connect, createServer, type Socket } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { Dice } from "../../simulation/dice.ts"
import { bundled } from "../../support/bundled.ts"
import { type PaymentsOptions, startPayments } from "./payments.ts"

export interface Trial {
  /** With a store there are two replicas, and each connection goes to either. */
  readonly store: string | undefined
  readonly protocol: "legacy" | "modern"
  readonly calls: number
  /** How often a host is ended with SIGKILL, and replaced. */
  readonly kills: number
}

export interface Tally {
  cuts: number
  succeeded: number
  unknown: number
  /** Failures that say that the call did not run. */
  unrun: number
  /** Calls that ran twice, ran though they were said not to, or got a result that was not theirs. */
  readonly wrong: Array<string>
}

const CALLERS = 16
/** For each chunk, in either direction. */
const CUT_RATE = 0.08

const startChild = async (options: PaymentsOptions) => {
  const args = [await bundled(new URL("./paymentsProcess.ts", import.meta.url)), JSON.stringify(options)]
  const child = spawn(process.execPath, args, { stdio: ["pipe", "pipe", "inherit"] })
  const exited = once(child, "exit")
  const [url] = await Promise.race([
    once(child.stdout, "data"),
    exited.then(() => Promise.reject(new Error("It exited.")))
  ])
  const stop = async (): Promise<void> => {
    child.kill("SIGKILL")
    await exited
  }
  return { url: String(url).trim(), stop }
}

const startRelay = async (hosts: ReadonlyArray<{ readonly url: string }>, onCut: () => void) => {
  const dice = new Dice(1)
  const sockets = new Set<Socket>()
  const pipe = (from: Socket, to: Socket): void => {
    sockets.add(from)
    from.on("error", () => {})
    from.on("close", () => sockets.delete(from) && to.end())
    from.on("data", (chunk: Buffer) => {
      if (!dice.chance(CUT_RATE)) return void to.write(chunk)
      onCut()
      to.end(chunk.subarray(0, dice.pick([0, chunk.length, dice.between(0, chunk.length)])))
      if (dice.chance(0.5)) from.resetAndDestroy()
      else from.destroy()
    })
  }
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: "127.0.0.1", port: Number(new URL(dice.pick(hosts).url).port), noDelay: true })
    pipe(client, upstream)
    pipe(upstream, client)
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  const stop = (): void => {
    server.close()
    for (const socket of sockets) socket.destroy()
  }
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`, stop }
}

export const throughCuts = async ({ store, protocol, calls, kills }: Trial): Promise<Tally> => {
  const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-replay-"))
  const options = { store, journal: join(folder, "journal"), namespace: crypto.randomUUID() }
  writeFileSync(options.journal, "")
  const tally: Tally = { cuts: 0, succeeded: 0, unknown: 0, unrun: 0, wrong: [] }
  const start = (place: number) => (kills > 0 && place === 0 ? startChild : startPayments)(options)
  const hosts = await Promise.all((store ? [0, 1] : [0]).map(start))
  const relay = await startRelay(hosts, () => tally.cuts++)
  const pool = await createSessionPool({ endpoint: Endpoint.http(relay.url, { protocol }), logger: () => {} })
  const outcomes: Array<"succeeded" | "unknown" | "unrun"> = []
  // The successors are up beforehand, so that the calls go on at once.
  const successors = await Promise.all(Array.from({ length: kills }, () => startChild(options)))

  let next = 0
  const caller = async (index: number): Promise<void> => {
    const session = pool.session({ principal: `user${index % 4}` })
    for (let id = next++; id < calls; id = next++) {
      if (id > 0 && id % Math.ceil(calls / (kills + 1)) === 0) await hosts.splice(0, 1, successors.shift()!)[0]!.stop()
      outcomes[id] = await session.callTool("pay", { id }).then(
        ({ content }) => {
          if ((content[0] as { text: string }).text !== `paid ${id}`) tally.wrong.push(`${id} got another's result`)
          return "succeeded" as const
        },
        ({ _tag }) => (_tag === "OutcomeUnknown" ? "unknown" : "unrun")
      )
    }
  }

  try {
    await Promise.all(Array.from({ length: CALLERS }, (_, index) => caller(index)))
  } finally {
    await pool.shutdown()
    relay.stop()
    await Promise.all([...hosts, ...successors].map((host) => host.stop()))
  }
  const runs = new Uint32Array(calls)
  for (const id of readFileSync(options.journal, "utf8").split("\n").slice(0, -1)) runs[Number(id)]!++
  rmSync(folder, { recursive: true, force: true })
  for (const [id, outcome] of outcomes.entries()) {
    tally[outcome]++
    const allowed = { succeeded: [1], unknown: [0, 1], unrun: [0] }[outcome]
    if (!allowed.includes(runs[id]!)) tally.wrong.push(`${id} ended as ${outcome}, and ran ${runs[id]} times`)
  }
  return tally
}
