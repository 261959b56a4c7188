/** The pool against `gopls mcp`, a real server in Go. It speaks stdio and HTTP+SSE, and reports no progress. */
import { execFileSync } from "node:child_process"
import { subscribe, unsubscribe } from "node:diagnostics_channel"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { Endpoint, type Session } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { textOf } from "../support/pool.ts"
import { binOf, skips } from "./support/installed.ts"
import { type Program, poolOn, scratchFolder, startServer, stdioOf } from "./support/realServer.ts"
import { expectToSurviveRestart } from "./support/restart.ts"

/** gopls in a module with no imports. It can download no module or toolchain, and its telemetry is off. */
const gopls = (...flags: Array<string>): Program => {
  const bin = binOf("go")
  const home = scratchFolder()
  const cwd = join(home, "shop")
  mkdirSync(cwd)
  writeFileSync(join(cwd, "go.mod"), "module shop\n\ngo 1.21\n")
  writeFileSync(join(cwd, "shop.go"), "package shop\n\nfunc CheckOut() {}\n")
  const env = { HOME: home, PATH: bin, GOPROXY: "off", GOSUMDB: "off", GOTOOLCHAIN: "local", CGO_ENABLED: "0" }
  execFileSync(join(bin, "go"), ["telemetry", "off"], { env })
  return { command: join(bin, "gopls"), args: ["mcp", ...flags], cwd, env }
}

const search = (session: Session, query: string) => session.callTool("go_search", { query })

const expectListAndCall = async (session: Session): Promise<void> => {
  expect((await session.listTools()).map(({ name }) => name)).toContain("go_search")
  expect(textOf(await search(session, "CheckOut"))).toContain("shop.go")
}

/** gopls keeps no record of its calls. So each search that was written to a socket, and not refused, counts as run. */
const watchSearches = (): (() => Array<string>) => {
  const written = new Map<unknown, string>()
  const listeners = {
    "undici:client:sendHeaders": ({ request }: any) => {
      const query = request.body && JSON.parse(String(request.body)).params?.arguments?.query
      if (query) written.set(request, query)
    },
    "undici:request:headers": ({ request, response }: any) => response.statusCode >= 400 && written.delete(request)
  }
  for (const [name, listener] of Object.entries(listeners)) {
    subscribe(name, listener)
    onTestFinished(() => void unsubscribe(name, listener))
  }
  return () => [...written.values()]
}

describe.skipIf(skips("go"))("gopls", () => {
  it("lists and calls over HTTP+SSE, before and after it is killed under 50 calls", async () => {
    const server = await startServer((port) => gopls(`-listen=127.0.0.1:${port}`))
    const pool = await poolOn(Endpoint.sse(server.origin))
    await expectListAndCall(pool.session())
    const call = (session: Session, key: string, hangs: boolean) => {
      if (hangs) server.freeze()
      return search(session, key)
    }
    await expectToSurviveRestart({ server, pool, call, runs: watchSearches() })
    await expectListAndCall(pool.session())
  })

  it("lists and calls over stdio", async () => {
    await expectListAndCall((await poolOn(stdioOf(gopls()))).session())
  })
})
