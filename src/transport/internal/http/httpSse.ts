/** The HTTP+SSE transport of revision 2024-11-05. Its event stream is the session: a drop ends it. */
import { Deferred, Effect, Exit, type Scope } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Channel, ChannelInput, Fault, HttpError, OutgoingRequest } from "../channel.ts"
import { PendingReplies } from "../pendingReplies.ts"
import { deliver } from "./deliver.ts"
import { messagesOf } from "./events.ts"
import { Exchange, type HttpTarget, type Jar } from "./exchange.ts"
import { withinOrigin } from "./redirects.ts"
import { missesRoute, missingPrefixes, unreachableRoute } from "./ssePrefix.ts"
import type { WireRequest } from "./wire.ts"

const OTHER_ORIGIN: Fault = {
  _tag: "Misdirected",
  detail: "the server's endpoint event points to another origin. Use that origin, or tell the server its public URL"
}

export const openHttpSse = Effect.fnUntraced(function* (
  target: HttpTarget,
  input: ChannelInput
): Effect.fn.Return<Channel, Fault, Scope.Scope> {
  const jar: Jar = { cookies: [] }
  const postings = new WeakMap<OutgoingRequest, Exchange>()
  // Once its caller has the outcome, a POST must neither stay open nor, if it "did not run", be written after all.
  const replies = new PendingReplies(input.receiver, (outgoing) =>
    outgoing.sent ? postings.get(outgoing)?.linger() : postings.get(outgoing)?.abandon()
  )
  const announced = Deferred.makeUnsafe<string, Fault>()
  /** From the latest `endpoint` event after the first. */
  let movedTo: string | undefined
  const headers = { ...input.headers, accept: "text/event-stream" }
  const stream = new Exchange(
    target,
    jar,
    { method: "GET", path: target.path, headers, body: undefined },
    {
      onEvent: (event) => {
        if (event.event === "endpoint") {
          const path = withinOrigin(target.url, target.path, event.data)
          const isFirst = Deferred.doneUnsafe(announced, path ? Exit.succeed(path) : Exit.fail(OTHER_ORIGIN))
          if (!isFirst) movedTo = path ?? movedTo
        }
        for (const message of messagesOf(event)) replies.route(message)
      },
      onDone: (fault) => {
        const unannounced = fault ?? { _tag: "Malformed", detail: "the stream had no endpoint event" }
        if (Deferred.doneUnsafe(announced, Exit.fail(unannounced))) return
        replies.end(undefined, fault?._tag === "Oversized" ? fault : undefined)
      }
    }
  )
  yield* Effect.acquireRelease(
    Effect.sync(() => stream.start()),
    () => Effect.sync(() => stream.abandon())
  )
  const path = yield* Deferred.await(announced)
  let prefix = ""
  /** The other prefixes under which the handshake's POST is tried. Absent once the route has been found. */
  let untried: Array<string> | undefined = missingPrefixes(target.url, path)
  const query = new URL(path, target.url).searchParams

  const post = (body: string, own: HeaderMap): WireRequest => {
    const headers: Record<string, string> = { accept: "*/*", ...own, "content-type": "application/json" }
    if (channel.revision !== undefined) headers["mcp-protocol-version"] = channel.revision
    return { method: "POST", path: prefix + (movedTo ?? path), headers, body }
  }

  const start = (outgoing: OutgoingRequest): void => {
    const posting = new Exchange(target, jar, post(outgoing.body, outgoing.headers), {
      onSent: (sent) => {
        outgoing.sent = sent
      },
      onDone: (fault) => {
        if (fault && untried && outgoing.isHandshake && missesRoute(fault)) return tryNextPrefix(outgoing, fault)
        untried = undefined
        if (fault) replies.fail(outgoing, fault)
      }
    })
    postings.set(outgoing, posting)
    posting.start()
  }

  const tryNextPrefix = (outgoing: OutgoingRequest, miss: HttpError): void => {
    const next = untried?.shift()
    if (next === undefined) {
      replies.fail(outgoing, unreachableRoute(miss))
    } else if (!replies.isEnded) {
      prefix = next
      start(outgoing)
    }
  }

  const channel: Channel = {
    sessionId: query.get("sessionId") ?? query.get("session_id") ?? path,
    get cookies() {
      return jar.cookies
    },
    revision: undefined,
    send: (body, own) => deliver(target, jar, post(body, own)),
    request: (outgoing) => {
      if (replies.add(outgoing)) start(outgoing)
      return () => {
        replies.remove(outgoing)
        postings.get(outgoing)?.abandon()
      }
    }
  }
  return channel
})
