/** A service for several users, on one config file: `GET /USER` lists their tools, and `POST /USER/TOOL` calls one. */
import { once } from "node:events"
import { createServer, type IncomingMessage } from "node:http"
import type { AddressInfo } from "node:net"
import { json } from "node:stream/consumers"
import { createSessionHub, readMcpConfig } from "mcp-sessions/promise"

export const startService = async (config: URL): Promise<AsyncDisposable & { readonly url: string }> => {
  const { servers, skipped } = await readMcpConfig(config)
  for (const { name, reason } of skipped) console.warn(`${name} is skipped: ${reason}`)
  const hub = await createSessionHub({ servers })

  const answer = async (request: IncomingMessage): Promise<unknown> => {
    // A real service takes the user from its login, and never from the path.
    const [, principal = "", tool = ""] = (request.url ?? "").split("/")
    if (request.method === "POST") {
      return hub.session({ principal }).callTool(tool, (await json(request)) as object, { timeout: "1 minute" })
    }
    const { tools, unavailable } = await hub.tools({ principal })
    return { tools: tools.map(({ name }) => name), unavailable: unavailable.map(({ server }) => server) }
  }

  const http = createServer(async (request, response) => {
    const body = await answer(request).catch((error: Error) => ({ error: error.name, message: error.message }))
    response.writeHead("error" in (body as object) ? 502 : 200).end(JSON.stringify(body))
  })
  await once(http.listen(0, "127.0.0.1"), "listening")
  return {
    url: `http://127.0.0.1:${(http.address() as AddressInfo).port}`,
    [Symbol.asyncDispose]: () => hub.shutdown().then(() => void http.close())
  }
}
