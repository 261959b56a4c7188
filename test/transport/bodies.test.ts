import type { ServerResponse } from "node:http"
import * as zlib from "node:zlib"
import { assert, describe, it } from "@effect/vitest"
import { Deferred, Effect } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { type Seen, sdkServer } from "../support/httpServer.ts"
import { textOf } from "../support/pool.ts"

const JSON_TYPE = { "content-type": "application/json" }
const SSE_TYPE = { "content-type": "text/event-stream" }

const resultFor = ({ body }: Seen, text = "héllo"): string =>
  JSON.stringify({ jsonrpc: "2.0", id: body.id, result: { content: [{ type: "text", text }] } })
const eventFor = (seen: Seen, text?: string): string => `event: message\ndata: ${resultFor(seen, text)}\n\n`
const progressFor = ({ body }: Seen): string => {
  const params = { progressToken: body.params._meta.progressToken, progress: 1 }
  return `data: ${JSON.stringify({ jsonrpc: "2.0", method: "notifications/progress", params })}\n\n`
}

/** A session whose requests of one method are answered by `answer`. */
const answering = Effect.fnUntraced(function* (answer: (seen: Seen) => unknown, options = {}, method = "tools/call") {
  const server = yield* sdkServer()
  server.intercept = (seen) => {
    if (seen.method === method) answer(seen)
    return seen.method === method
  }
  const endpoint = Endpoint.http(server.url, { protocol: "legacy" })
  return (yield* SessionPool.make({ endpoint, ...options })).session()
})

/** Each byte is a chunk of its own. */
const trickle = (res: ServerResponse, body: string | Buffer): void => {
  for (const byte of Buffer.from(body)) res.write(Buffer.of(byte))
  res.end()
}

describe("a compressed reply", () => {
  const codings: Array<[string, (text: string) => Buffer]> = [
    ["gzip", zlib.gzipSync],
    ["X-GZIP", zlib.gzipSync],
    ["gzip", (text) => zlib.gzipSync(text).subarray(0, -8)],
    ["deflate", zlib.deflateSync],
    ["deflate", zlib.deflateRawSync],
    ["br", zlib.brotliCompressSync],
    ["gzip, br", (text) => zlib.brotliCompressSync(zlib.gzipSync(text))],
    ["identity", Buffer.from],
    ["utf-8", Buffer.from]
  ]
  if (zlib.zstdCompressSync) codings.push(["zstd", zlib.zstdCompressSync])

  it.live.each(codings)("is read as JSON and as events: %s", ([coding, encode]) =>
    Effect.gen(function* () {
      const session = yield* answering((seen) => {
        const [type, body] = seen.body.params.name === "json" ? [JSON_TYPE, resultFor] : [SSE_TYPE, eventFor]
        trickle(seen.res.writeHead(200, { ...type, "content-encoding": coding }), encode(body(seen)))
      })
      for (const name of ["json", "events"]) assert.strictEqual(textOf(yield* session.callTool(name)), "héllo")
    })
  )

  it.live("gives each event as it is flushed", () =>
    Effect.gen(function* () {
      let finish = (): unknown => undefined
      const session = yield* answering((seen) => {
        const gzip = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH })
        gzip.pipe(seen.res.writeHead(200, { ...SSE_TYPE, "content-encoding": "gzip" }))
        gzip.write(progressFor(seen))
        finish = () => gzip.write(eventFor(seen))
      })
      const result = yield* session.callTool("any", {}, { onProgress: () => Effect.sync(() => void finish()) })
      assert.strictEqual(textOf(result), "héllo")
    })
  )

  it.live("gives the result that came just before a cut", () =>
    Effect.gen(function* () {
      const session = yield* answering((seen) => {
        const unfinished = zlib.gzipSync(eventFor(seen), { finishFlush: zlib.constants.Z_SYNC_FLUSH })
        seen.res.writeHead(200, { ...SSE_TYPE, "content-encoding": "gzip" }).write(unfinished, () => seen.res.destroy())
      })
      assert.strictEqual(textOf(yield* session.callTool("any")), "héllo")
    })
  )

  it.live("is quoted as text when it is a refusal", () =>
    Effect.gen(function* () {
      const session = yield* answering(({ res }) =>
        res.writeHead(413, { "content-encoding": "gzip" }).end(zlib.gzipSync("too much for the gateway"))
      )
      assert.include((yield* Effect.flip(session.callTool("any"))).message, "too much for the gateway")
    })
  )

  it.live("is measured by its decoded size", () =>
    Effect.gen(function* () {
      const answer = (seen: Seen) =>
        seen.res
          .writeHead(200, { ...JSON_TYPE, "content-encoding": "gzip" })
          .end(zlib.gzipSync(resultFor(seen, "x".repeat(seen.body.params.arguments.size))))
      const session = yield* answering(answer, { maxMessageSize: 10_000 })
      assert.include(yield* Effect.flip(session.callTool("any", { size: 10_000 })), { reason: "too-large" })
      assert.lengthOf(textOf(yield* session.callTool("any", { size: 9000 })), 9000)
    })
  )

  it.live.each(["gzip", "gzip,gzip,gzip,gzip,gzip,gzip"])("that cannot be decoded is InvalidResult: %s", (coding) =>
    Effect.gen(function* () {
      const session = yield* answering((seen) =>
        seen.res.writeHead(200, { ...JSON_TYPE, "content-encoding": coding }).end(resultFor(seen))
      )
      const error = yield* Effect.flip(session.callTool("any"))
      assert.include(error, { _tag: "InvalidResult", reason: "malformed" })
      assert.include(error.message, coding === "gzip" ? "could not be decompressed" : "more than 5 content codings")
    })
  )
})

describe("a reply is read by what it holds", () => {
  const bodies: Record<string, (seen: Seen) => string> = {
    json: resultFor,
    "JSON after a mark and blank lines": (seen) => `\ufeff\r\n\r\n${resultFor(seen)}`,
    "a batch": (seen) => `[${resultFor(seen)}]`,
    events: eventFor,
    "events after a comment": (seen) => `: hello\n\n${eventFor(seen)}`,
    "events with a mark and CRLF": (seen) => `\ufeff${eventFor(seen).replaceAll("\n", "\r\n")}`
  }

  it.live.each(["application/json", "text/event-stream", "text/plain", undefined])("when labelled %s", (type) =>
    Effect.gen(function* () {
      const session = yield* answering((seen) =>
        trickle(seen.res.writeHead(200, type ? { "content-type": type } : {}), bodies[seen.body.params.name]!(seen))
      )
      for (const name in bodies) assert.strictEqual(textOf(yield* session.callTool(name)), "héllo", name)
    })
  )

  it.live("without waiting for the end of a stream that is labelled as JSON", () =>
    Effect.gen(function* () {
      const session = yield* answering((seen) =>
        seen.res.writeHead(200, JSON_TYPE).write(progressFor(seen) + eventFor(seen))
      )
      const progressed = yield* Deferred.make<void>()
      const onProgress = () => Effect.asVoid(Deferred.succeed(progressed, undefined))
      assert.strictEqual(textOf(yield* session.callTool("any", {}, { onProgress })), "héllo")
      yield* Deferred.await(progressed)
    })
  )

  it.live("though a stream opens with a line of JSON that is no event", () =>
    Effect.gen(function* () {
      const session = yield* answering((seen) => seen.res.writeHead(200, SSE_TYPE).end(`{"a":1}\n\n${eventFor(seen)}`))
      assert.strictEqual(textOf(yield* session.callTool("any")), "héllo")
    })
  )
})

describe("a notification is accepted by its status", () => {
  const answers: Record<string, (res: ServerResponse) => unknown> = {
    "never ends": (res) => res.writeHead(202).write("Accepted"),
    "is cut": (res) => res.writeHead(202).write("Accepted", () => res.destroy()),
    "is empty, but labelled as compressed": (res) => res.writeHead(202, { "content-encoding": "gzip" }).end()
  }

  it.live.each(Object.keys(answers))("though the body %s", (name) =>
    Effect.gen(function* () {
      const session = yield* answering(({ res }) => answers[name]!(res), {}, "notifications/initialized")
      assert.strictEqual(textOf(yield* session.callTool("count")), "1")
    })
  )
})
