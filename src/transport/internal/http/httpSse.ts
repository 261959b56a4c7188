/** The HTTP+SSE transport of revision 2024-11-05. Its event stream is the session: a drop ends it. */
import { Deferred, Effect, Exit, type Scope } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Channel, ChannelInput, Fault, OutgoingRequest } from "../channel.ts"
import { PendingReplies } from "../pendingReplies.ts"
import { deliver, Exchange, type HttpTarget, type Jar, withinOrigin } from "./exchange.ts"
import { messagesOf } from "./streamableHttp.ts"
import type { WireRequest } from "./wire.ts"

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
  const headers = { ...input.headers, accept: "text/event-stream" }
  const stream = new Exchange(
    target,
    jar,
    { method: "GET", path: target.path, headers, body: undefined },
    {
      onEvent: (event) => {
        if (event.event === "endpoint") {
          const path = withinOrigin(target.url, target.path, event.data)
          const foreign: Fault = { _tag: "Malformed", detail: "its endpoint event points to another origin" }
          Deferred.doneUnsafe(announced, path === undefined ? Exit.fail(foreign) : Exit.succeed(path))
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
  const query = new URL(path, target.url).searchParams

  const post = (body: string, own: HeaderMap): WireRequest => {
    const headers: Record<string, string> = { ...own, "content-type": "application/json" }
    if (channel.revision !== undefined) headers["mcp-protocol-version"] = channel.revision
    return { method: "POST", path, headers, body }
  }

  const channel: Channel = {
    sessionId: query.get("sessionId") ?? query.get("session_id") ?? path,
    get cookies() {
      return jar.cookies
    },
    revision: undefined,
    send: (body, own) => deliver(target, jar, post(body, own)),
    request: (outgoing) => {
      const posting = new Exchange(target, jar, post(outgoing.body, outgoing.headers), {
        onSent: (sent) => {
          outgoing.sent = sent
        },
        onDone: (fault) => fault && replies.fail(outgoing, fault)
      })
      postings.set(outgoing, posting)
      if (replies.add(outgoing)) posting.start()
      return () => {
        replies.remove(outgoing)
        posting.abandon()
      }
    }
  }
  return channel
})
