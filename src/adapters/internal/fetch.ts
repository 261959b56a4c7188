/** The bridge as a `fetch` that speaks Streamable HTTP. It opens no socket, and does not read the URL. */
import type { Session } from "../../client/Session.ts"
import { Code, type Params, parseMessages } from "../../protocol/messages.ts"
import { shared } from "./abort.ts"
import { accept, type Exchange, type Run, reply, respond } from "./bridge.ts"
import { EventStream } from "./eventStream.ts"
import { Listener } from "./listener.ts"
import { makePeer, type Peer, readPeer } from "./peer.ts"

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

const SESSION_HEADER = "mcp-session-id"

/** These describe the hop from the framework to here. The rest go to the server with the call. */
const OWN_HEADERS = /^(mcp-.*|accept(-.*)?|content-.*|last-event-id|user-agent|host|connection|transfer-encoding)$/

const headersOf = (request: Request): Exchange["headers"] => {
  const others = [...request.headers].filter(([name]) => !OWN_HEADERS.test(name))
  return others.length > 0 ? Object.fromEntries(others) : undefined
}

/** Each client's GET stream. The client's own signal keeps it alive, so it goes when a forgotten client does. */
const listeners = new Map<string, WeakRef<Listener>>()
const forgotten = new FinalizationRegistry<string>((id) => listeners.get(id)?.deref() ?? listeners.delete(id))

const listenerOf = (peer: Peer): Listener | undefined => listeners.get(peer.id)?.deref()

const stopListening = (peer: Peer): void => {
  listenerOf(peer)?.close()
  listeners.delete(peer.id)
}

const empty = (status: number, headers: Record<string, string> = {}): Response =>
  new Response(null, { status, headers })

/** Only the client ends this stream. If it ended here, the client would set timers to open it again. */
const listen = (peer: Peer, signal: AbortSignal | undefined): Response => {
  const stop = (): void => {
    signal?.removeEventListener("abort", stop)
    if (listenerOf(peer) === listener) stopListening(peer)
    // An error here would be logged by SDK 1.x at every close, and ADK closes after every call.
    stream.end()
  }
  const stream = new EventStream(stop)
  const listener = new Listener((message) => stream.write(message))
  stopListening(peer)
  listeners.set(peer.id, new WeakRef(listener))
  forgotten.register(listener, peer.id)
  signal?.addEventListener("abort", stop)
  return stream.response
}

/** Answers with JSON, unless something has to go before the reply. */
const serve = (exchange: Omit<Exchange, "send">, run: Run, signal: AbortSignal | undefined): Promise<Response> =>
  new Promise((resolve, reject) => {
    const { peer, request } = exchange
    const leaving = new AbortController()
    const leave = (): void => leaving.abort(signal?.reason)
    let stream: EventStream | undefined
    const send = (message: Params): void => {
      if (leaving.signal.aborted) return
      stream ??= new EventStream(leave)
      stream.write(message)
      resolve(stream.response)
    }
    const finish = (message: Params | undefined): void => {
      const headers = request.method === "initialize" && message?.result ? { [SESSION_HEADER]: peer.id } : {}
      if (!stream) resolve(message ? Response.json(message, { headers }) : empty(202))
      if (message) stream?.write(message)
      stream?.end()
    }
    signal?.addEventListener("abort", leave)
    const replied = respond({ ...exchange, send })
    void run(listenerOf(peer)?.during(replied) ?? replied, leaving.signal)
      .then(finish)
      .catch((reason) => (stream ? stream.fail(reason) : reject(reason)))
      .finally(() => signal?.removeEventListener("abort", leave))
  })

const malformed = (): Response => {
  const message = "mcp-sessions: the body must be one JSON-RPC message, and not a batch."
  return Response.json(reply(null, { error: { code: Code.parseError, message } }), { status: 400 })
}

export const makeFetch =
  (session: Session, run: Run): Fetch =>
  async (input, init) => {
    const given = init?.signal ?? (input instanceof Request ? input.signal : undefined)
    const signal = given && shared(given)
    // A `Request` would leave a listener on the signal until it is collected.
    const request = new Request(input, { ...init, signal: null })
    const body = request.method === "POST" ? await request.text() : ""
    signal?.throwIfAborted()
    const known = readPeer(request.headers.get(SESSION_HEADER))

    if (request.method === "GET" && known) return listen(known, signal)
    if (request.method === "DELETE") {
      if (known) stopListening(known)
      return empty(200)
    }
    if (request.method !== "POST") return empty(405, { allow: "POST, DELETE" })

    const [message] = /^\s*\{/.test(body) ? parseMessages(body) : []
    if (!message) return malformed()
    if (message.kind !== "request") {
      if (known) accept(known, message)
      return empty(202)
    }
    const peer = message.method === "initialize" ? makePeer(message.params?.capabilities) : (known ?? makePeer())
    return serve({ session, peer, request: message, headers: headersOf(request) }, run, signal)
  }
