/** The relay as a `fetch` that speaks Streamable HTTP. It opens no socket, and does not read the URL. */
import { randomUUID } from "node:crypto"
import { setMaxListeners } from "node:events"
import { Result } from "effect"
import type { Session } from "../../client/Session.ts"
import { Code, parseMessages } from "../../protocol/messages.ts"
import { relayedCapabilities } from "../../relay/questions.ts"
import { type Destination, type Fork, Relay } from "../../relay/relay.ts"
import type { Outbox } from "../../server/internal/backend/outbox.ts"
import { HttpOutbox } from "../../server/internal/http/httpOutbox.ts"
import { MAX_UNREAD_BYTES } from "../../server/internal/http/roundTrip.ts"
import { WebRoundTrip } from "../../server/internal/http/webRoundTrip.ts"

type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

const SESSION_HEADER = "mcp-session-id"

/** A client's session id ends in its encoded capabilities, so nothing has to be kept of it between two requests. */
const CLIENT_ID = /^pooled-[\da-f-]{36}\.[\w-]{0,12000}$/

const newId = (declared: unknown): string =>
  `pooled-${randomUUID()}.${Buffer.from(JSON.stringify(relayedCapabilities(declared))).toString("base64url")}`

const capabilitiesIn = (id: string): Destination["capabilities"] => {
  const json = Buffer.from(id.slice(id.indexOf(".") + 1), "base64url").toString()
  return relayedCapabilities(Result.getOrUndefined(Result.try((): unknown => JSON.parse(json))))
}

/** These describe the hop from the framework to here. The rest go to the server with the call. */
const OWN_HEADERS = /^(mcp-.*|accept(-.*)?|content-.*|last-event-id|user-agent|host|connection|transfer-encoding)$/

/**
 * A relay is held only by its client's requests in flight and GET stream, so a client that never closes leaks nothing.
 */
const relays = new Map<string, WeakRef<Relay>>()
const collected = new FinalizationRegistry<string>((id) => relays.get(id)?.deref() ?? relays.delete(id))

const relayOf = (id: string, fork: Fork): Relay => {
  const known = relays.get(id)?.deref()
  if (known) return known
  const relay = new Relay(fork)
  relays.set(id, new WeakRef(relay))
  collected.register(relay, id)
  return relay
}

/** The response that `serve` writes. `serve` gives the function to call if the client leaves before the end. */
const respond = (
  request: Request,
  signal: AbortSignal | undefined,
  serve: (outbox: Outbox) => () => void
): Promise<Response> =>
  new Promise((resolve, reject) => {
    const http = new WebRoundTrip(request, resolve, {})
    const outbox = new HttpOutbox(http)
    const isGet = request.method === "GET"
    const abort = (): void => {
      reject(signal?.reason)
      // SDK 1.x would log an error on its GET stream at every close, so that one ends quietly.
      if (isGet) leave()
      else http.fail(signal?.reason)
    }
    // A client gives all of its requests the signal of its own closing.
    if (signal) setMaxListeners(0, signal)
    signal?.addEventListener("abort", abort)
    if (isGet) outbox.open()
    const leave = serve({
      // A slow reader loses notifications, and never a question or its response.
      send: (message) => void (("id" in message || http.unreadBytes < MAX_UNREAD_BYTES) && outbox.send(message)),
      end: (response) => {
        signal?.removeEventListener("abort", abort)
        outbox.end(response)
      }
    })
    http.onGone(leave)
  })

export const makeFetch =
  (session: Session, fork: Fork): Fetch =>
  async (input, init) => {
    const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined)
    // A `Request` would leave a listener on the signal until it is collected.
    const request = new Request(input, { ...init, signal: null })
    const body = request.method === "POST" ? await request.text() : ""
    signal?.throwIfAborted()
    const knownId = request.headers.get(SESSION_HEADER)?.match(CLIENT_ID)?.[0]

    const known = knownId ? relayOf(knownId, fork) : undefined
    if (request.method === "GET" && known) return respond(request, signal, (outbox) => known.listen(outbox))
    if (request.method === "DELETE") {
      known?.listen(undefined)
      return new Response(null)
    }
    if (request.method !== "POST") return new Response(null, { status: 405, headers: { allow: "POST, DELETE" } })

    const [message] = /^\s*\{/.test(body) ? parseMessages(body) : []
    if (!message) {
      const error = {
        code: Code.parseError,
        message: "mcp-sessions: the body must be one JSON-RPC message, and not a batch."
      }
      return Response.json({ jsonrpc: "2.0", id: null, error }, { status: 400 })
    }
    const handshake = message.kind === "request" && message.method === "initialize" ? message : undefined
    const id = (!handshake && knownId) || newId(handshake?.params?.capabilities)
    const others = [...request.headers].filter(([name]) => !OWN_HEADERS.test(name))
    const target = {
      session,
      capabilities: capabilitiesIn(id),
      headers: others.length > 0 ? Object.fromEntries(others) : undefined
    }
    const relay = relayOf(id, fork)
    if (message.kind !== "request") {
      relay.receive(target, message, { send: () => {}, end: () => {} })
      return new Response(null, { status: 202 })
    }
    const response = await respond(request, signal, (outbox) => relay.receive(target, message, outbox))
    // A client that is given an id skips its handshake from then on, so a failed one gets none.
    const isRefusal = async (): Promise<boolean> =>
      response.headers.get("content-type") === "application/json" &&
      "error" in ((await response.clone().json()) as object)
    if (handshake && !(await isRefusal())) response.headers.set(SESSION_HEADER, id)
    return response
  }
