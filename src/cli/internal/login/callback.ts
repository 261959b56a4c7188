/** The loopback server to which the authorization server sends the browser back. */
import { randomBytes } from "node:crypto"
import { once } from "node:events"
import { createServer, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { Deferred, Effect, Exit, type Scope } from "effect"
import { codeOf, LoginFailure } from "./failure.ts"

export interface Callback {
  readonly url: string
  readonly state: string
  /** The query of the first request that has the right `state`. */
  readonly query: Effect.Effect<URLSearchParams>
}

/** `text` is always ours: the page shows nothing from the request. */
const show = (response: ServerResponse, status: number, text: string): ServerResponse =>
  response
    .writeHead(status, {
      "content-type": "text/html; charset=utf-8",
      "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
      "cache-control": "no-store",
      "referrer-policy": "no-referrer",
      connection: "close"
    })
    .end(
      `<!doctype html><html lang="en"><title>mcp-sessions</title><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<p style="font: 1.25rem system-ui; margin: 30vh 1rem; text-align: center">${text}</p></html>`
    )

/** The browser is answered when the scope closes, so that its page says how the whole login ended. */
export const listenForCallback = Effect.fnUntraced(function* (
  port: number
): Effect.fn.Return<Callback, LoginFailure, Scope.Scope> {
  const state = randomBytes(32).toString("base64url")
  const query = yield* Deferred.make<URLSearchParams>()
  const waiting = new Set<ServerResponse>()

  const server = createServer((request, response) => {
    const [, search] = /^\/callback\?(.*)$/.exec(request.url ?? "") ?? []
    if (request.method !== "GET" || search === undefined) return show(response, 404, "Not found.")
    const params = new URLSearchParams(search)
    // Any web page can send a request here, so a wrong one must not end the login.
    if (params.get("state") !== state) {
      return show(response, 400, "This is not the login that is waiting. Open the link that the terminal shows.")
    }
    waiting.add(response.on("close", () => waiting.delete(response)))
    return Deferred.doneUnsafe(query, Effect.succeed(params))
  })

  yield* Effect.acquireRelease(
    Effect.tryPromise({
      try: () => once(server.listen(port, "127.0.0.1"), "listening"),
      catch: (cause) =>
        new LoginFailure({
          message: `Cannot listen on 127.0.0.1:${port} (${codeOf(cause)}). Free that port, or give another --callback-port.`
        })
    }),
    (_, exit) =>
      Effect.promise(() => {
        const [status, text] = Exit.isSuccess(exit)
          ? [200, "You are logged in, and can close this tab."]
          : [400, "The login failed. The terminal says why."]
        return Promise.allSettled([...waiting].map((response) => once(show(response, status, text), "close")))
      }).pipe(Effect.andThen(Effect.sync(() => server.close().closeAllConnections())))
  )
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/callback`
  return { url, state, query: Deferred.await(query) }
})
