import { type ChildProcess, spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { onTestFinished } from "vitest"
import { bundled } from "../../support/bundled.ts"
import { freePort, nginx, whyMissing } from "../../support/storeServers.ts"
import { eventually } from "./app.ts"
import { Wire } from "./wire.ts"

const folder = (): string => {
  const path = mkdtempSync(join(tmpdir(), "mcp-sessions-host-"))
  onTestFinished(() => rmSync(path, { recursive: true, force: true }))
  return path
}

const endWithTest = (child: ChildProcess, signal: NodeJS.Signals): Promise<unknown> => {
  const exited = once(child, "exit")
  onTestFinished(async () => {
    child.kill(signal)
    await exited
  })
  return exited
}

export interface Entry {
  readonly event: "create" | "begin" | "end" | "delete" | "crash"
  readonly id: string
  readonly request?: string
  readonly pid: number
}

/** Replicas of one application, with a namespace and a journal of their own. */
export const deployment = (store: string, options: object = {}) => {
  const journal = join(folder(), "journal")
  writeFileSync(journal, "")
  const shared = {
    store,
    journal,
    namespace: crypto.randomUUID(),
    reaper: { holdTimeToLive: 4000, sweepInterval: 200 }
  }
  return {
    start: async (own: object = {}) => {
      const args = [
        await bundled(new URL("./replica.ts", import.meta.url)),
        JSON.stringify({ ...shared, ...options, ...own })
      ]
      const child = spawn(process.execPath, args, { stdio: ["pipe", "pipe", "inherit"] })
      const exited = endWithTest(child, "SIGKILL")
      const [url] = await Promise.race([
        once(child.stdout, "data"),
        exited.then(() => Promise.reject(new Error("It exited.")))
      ])
      return { child, exited, wire: Wire.to(String(url).trim()) }
    },
    entries: (...events: Array<Entry["event"]>): Array<Entry> =>
      readFileSync(journal, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
        .filter(({ event }) => events.length === 0 || events.includes(event))
  }
}

/** Plain round-robin, with no affinity. */
export const behindNginx = async (replicas: ReadonlyArray<{ readonly wire: Wire }>): Promise<Wire> => {
  if (!nginx) throw new Error(`This test needs nginx, but ${whyMissing("nginx")}.`)
  const [prefix, port] = [folder(), await freePort()]
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`)
  const config = `
    daemon off; master_process off; pid pid; error_log error.log; events {}
    http {
      access_log off; ${temporary.join(" ")}
      upstream hosts { ${replicas.map(({ wire }) => `server ${new URL(wire.url).host};`).join(" ")} }
      server {
        listen 127.0.0.1:${port};
        location / { proxy_pass http://hosts; proxy_http_version 1.1; proxy_set_header Host $host; }
      }
    }`
  writeFileSync(join(prefix, "nginx.conf"), config)
  endWithTest(spawn(nginx, ["-p", prefix, "-c", "nginx.conf", "-e", "error.log"], { stdio: "inherit" }), "SIGKILL")
  const url = `http://127.0.0.1:${port}/mcp`
  await eventually(() => fetch(url))
  return Wire.to(url)
}
