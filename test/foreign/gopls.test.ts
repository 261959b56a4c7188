/** The pool against `gopls mcp`, a real server in Go. It speaks stdio and HTTP+SSE, and reports no progress. */
import { subscribe, unsubscribe } from "node:diagnostics_channel"
import { Endpoint, type Session } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { textOf } from "../support/pool.ts"
import { gopls } from "./support/gopls.ts"
import { skips } from "./support/installed.ts"
import { poolOn, startServer, stdioOf } from "./support/realServer.ts"
import { expectToSurviveRestart } from "./support/restart.ts"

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
