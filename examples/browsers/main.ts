/**
 * Serves a headless Chromium for each conversation, on two replicas, and counts the browsers in the process table. Exits
 * with 1 if a claim is false. It needs Linux, and Debian's `chromium` package or the path of another in `CHROMIUM`.
 */
import assert from "node:assert/strict"
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { mkdir, mkdtemp, readdir, readFile, rm } from "node:fs/promises"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { isDeepStrictEqual } from "node:util"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"

const PATIENCE = 90_000

interface Replica {
  readonly child: ChildProcess
  readonly url: string
}

const folder = await mkdtemp(join(tmpdir(), "browsers-"))
const profiles = join(folder, "profiles")
await mkdir(profiles)

// The page counts a browser's visits in a cookie, by a script, so only a real browser with its own profile gets it right.
const PAGE = `<body><script>
  const visits = Number(document.cookie.split("=")[1] ?? 0) + 1
  document.cookie = "visits=" + visits + "; max-age=3600"
  document.body.append("Visit " + visits)
</script>`
const site = createServer((_, response) => response.writeHead(200, { "content-type": "text/html" }).end(PAGE))
await once(site.listen(0, "127.0.0.1"), "listening")
const pageUrl = `http://127.0.0.1:${(site.address() as AddressInfo).port}/`

const children: Array<ChildProcess> = []
const clients: Array<Client> = []

const startReplica = (): Promise<Replica> =>
  new Promise((resolve, reject) => {
    // With `TMPDIR`, what a killed browser leaves there is removed with the folder.
    const child = fork(join(import.meta.dirname, "replica.ts"), [folder], { env: { ...process.env, TMPDIR: folder } })
    children.push(child)
    child.once("message", (url) => resolve({ child, url: String(url) }))
    child.once("exit", () => reject(new Error("A replica exited before it listened.")))
  })

const stop = async (child: ChildProcess, signal: NodeJS.Signals): Promise<void> => {
  if (child.kill(signal)) await once(child, "exit")
}

/** A client whose requests all go to one replica until it is moved, as behind a load balancer with affinity. */
const connect = async (first: Replica) => {
  let replica = first
  const client = new Client({ name: "example", version: "1.0.0" })
  const transport = new StreamableHTTPClientTransport(new URL(first.url), {
    fetch: (_, init) => fetch(replica.url, init)
  })
  await client.connect(transport)
  clients.push(client)
  return {
    moveTo: (next: Replica): void => {
      replica = next
    },
    end: (): Promise<void> => transport.terminateSession(),
    visit: async (text: string): Promise<void> => {
      const { content } = await client.callTool({ name: "visit", arguments: { request: pageUrl } })
      assert.deepEqual(content, [{ type: "text", text }])
    }
  }
}

/** A browser is several processes, each of which names its profile. It counts for as long as one of them is left. */
const countBrowsers = async (): Promise<number> => {
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name))
  const commands = await Promise.all(pids.map((pid) => readFile(`/proc/${pid}/cmdline`, "utf8").catch(() => "")))
  return new Set(commands.flatMap((command) => command.split(`${profiles}/`)[1]?.match(/^[\w-]+/) ?? [])).size
}

const claim = async (what: string, expected: { browsers: number; profiles: number }): Promise<void> => {
  const count = async () => ({ browsers: await countBrowsers(), profiles: (await readdir(profiles)).length })
  const deadline = Date.now() + PATIENCE
  let found = await count()
  while (!isDeepStrictEqual(found, expected) && Date.now() < deadline) found = await sleep(200).then(count)
  console.log(`${what.padEnd(64)} browsers: ${found.browsers}, profiles: ${found.profiles}`)
  assert.deepEqual(found, expected)
}

// Pings keep the sessions from their idle time, however slow the machine is.
const pings = setInterval(() => {
  for (const client of clients) client.ping().catch(() => {})
}, 2000)

try {
  const [a, b] = [await startReplica(), await startReplica()]
  const [ann, bob, cy] = [await connect(a), await connect(a), await connect(b)]
  await claim("Two clients connect to replica A, and one to B", { browsers: 0, profiles: 0 })

  for (const text of ["Visit 1", "Visit 2"]) for (const user of [ann, bob, cy]) await user.visit(text)
  await claim("Each visits twice, and sees only its own cookie", { browsers: 3, profiles: 3 })

  ann.moveTo(b)
  await ann.end()
  await claim("One sends DELETE to B, though its browser is on A", { browsers: 2, profiles: 2 })

  await stop(a.child, "SIGTERM")
  await claim("A shuts down", { browsers: 1, profiles: 2 })

  bob.moveTo(b)
  await bob.visit("Visit 3")
  await claim("Its other client goes on at B, with its cookie", { browsers: 2, profiles: 2 })

  const c = await startReplica()
  for (const user of [bob, cy]) user.moveTo(c)
  await stop(b.child, "SIGKILL")
  await claim("A new replica starts, and B is killed", { browsers: 0, profiles: 2 })

  await (await connect(c)).visit("Visit 1")
  clearInterval(pings)
  await claim("One more client visits, all leave, and their idle time passes", { browsers: 0, profiles: 0 })
} finally {
  clearInterval(pings)
  await Promise.all(clients.map((client) => client.close()))
  await Promise.all(children.map((child) => stop(child, "SIGTERM")))
  site.close()
  await rm(folder, { recursive: true, force: true })
}
