/** Follows steps 2 to 4 of docs/tutorial.md with real processes. `newcomer.ts` follows steps 1 and 5. */
import { spawn } from "node:child_process"
import { once } from "node:events"
import { readdirSync, readFileSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { expect, it, onTestFinished, vi } from "vitest"
import { bundled } from "../support/bundled.ts"
import { freePort } from "../support/storeServers.ts"
import { samplesOf } from "./samples.ts"

const PAGE = "docs/tutorial.md"

/** Bundled, so that on a slow machine too the server is back before the client's retries have run out. */
const programOf = (name: string) => bundled(new URL(`../../examples/tutorial/${name}`, import.meta.url))
const [SERVER, CLIENT] = await Promise.all([programOf("server.ts"), programOf("client.ts")])

const start = (program: string, port: number) => {
  const child = spawn(process.execPath, [program], {
    env: { ...process.env, PORT: String(port) },
    stdio: ["pipe", "pipe", "inherit"]
  })
  const exited = once(child, "exit")
  onTestFinished(() => void child.kill("SIGKILL"))
  let terminal = ""
  child.stdout.on("data", (chunk) => (terminal += chunk))
  /** What the reader sees, without log entries, and with the port that the page names. */
  const screen = (): string => terminal.replace(/^(\[|\s).*\n/gm, "").replaceAll(`:${port}/`, ":3001/")
  return {
    child,
    exited,
    screen,
    shows: (text: string) => vi.waitFor(() => expect(screen()).toContain(text), { timeout: 30_000 }),
    type: (line: string): void => {
      terminal += `${line}\n`
      child.stdin.write(`${line}\n`)
    }
  }
}

it("the tutorial quotes each of its files whole", () => {
  const quoted = samplesOf(".").flatMap(({ page, from, code }) => (page === PAGE ? [[from, code]] : []))
  const files = readdirSync("examples/tutorial").map((name) => `examples/tutorial/${name}`)
  expect(Object.fromEntries(quoted)).toEqual(
    Object.fromEntries(files.map((file) => [file, readFileSync(file, "utf8")]))
  )
})

it("the tutorial's call survives a restart, and its programs print what the page shows", async () => {
  const [listening, firstOrders, survived, ranOnce, dropped] = [
    ...readFileSync(PAGE, "utf8").matchAll(/^```text\n(.*?)^```/gms)
  ].map((match) => match[1]!)
  const port = await freePort()
  const server = start(SERVER, port)
  await server.shows(listening!)

  const client = start(CLIENT, port)
  await client.shows("What would you like?\n")
  client.type("tea")
  await client.shows("basket: tea\n")
  client.type("milk")
  await client.shows(firstOrders!)

  server.child.kill("SIGINT")
  await server.exited
  // The reader takes a moment to change terminals, in which the client sees its sockets close.
  await sleep(500)
  client.type("cake")
  const restarted = start(SERVER, port)
  await client.shows(survived!)

  client.child.stdin.end()
  expect(await client.exited).toEqual([0, null])
  await restarted.shows(dropped!)
  expect([client.screen(), restarted.screen()]).toEqual([`${firstOrders}${survived}`, `${ranOnce}${dropped}`])
})
