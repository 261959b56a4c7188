/** Properties of everything that the pool parses. `SEED` and `RUNS` explore further. */
import { assert, describe, it } from "@effect/vitest"
import { Effect, Result } from "effect"
import fc from "fast-check"
import { decodeSaved, encodeSaved, type SavedSession } from "../../src/client/internal/retention/savedSession.ts"
import { Supervisor } from "../../src/core/internal/supervisor.ts"
import { Timers } from "../../src/core/internal/timers.ts"
import { FIELD_VALUE, TOKEN } from "../../src/protocol/headers.ts"
import { type Inbound, parseMessages } from "../../src/protocol/messages.ts"
import { mirroredHeaders, mirrorsOf } from "../../src/protocol/modern.ts"
import { MODERN_REVISION } from "../../src/protocol/revisions.ts"
import type { Fault, RequestResult } from "../../src/transport/internal/channel.ts"
import { parseRetryAfter } from "../../src/transport/internal/faultTraits.ts"
import { absorb, type Cookie, cookieHeader } from "../../src/transport/internal/http/cookies.ts"
import { Exchange, type HttpTarget } from "../../src/transport/internal/http/exchange.ts"
import { StreamableHttp } from "../../src/transport/internal/http/streamableHttp.ts"
import { judge } from "../../src/transport/internal/judge.ts"
import { secretsOf } from "../../src/transport/internal/secrets.ts"
import { splitLines } from "../../src/transport/internal/stdio/lines.ts"
import type { Circumstances } from "../../src/transport/internal/wording.ts"

fc.configureGlobal({ seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 300) })

const NOW = Date.UTC(2026, 0, 1)
const DAY = 86_400_000
const ID = "request-1"

const unicode = fc.string({ unit: "binary" })
/** As it is after a trip through JSON. */
const json = fc.jsonValue({ maxDepth: 3, stringUnit: "binary" }).map((value) => JSON.parse(JSON.stringify(value)))

/** Random text seldom gets past a parser's first check, so it is mixed with the pieces of the grammar. */
const soup = (...pieces: Array<string>): fc.Arbitrary<string> =>
  fc
    .array(fc.oneof({ arbitrary: fc.constantFrom(...pieces), weight: 5 }, { arbitrary: unicode, weight: 1 }), {
      maxLength: 24,
      size: "max"
    })
    .map((parts) => parts.join(""))

/** The text, with a few bytes overwritten so that it need not be UTF-8. */
const damaged = (text: fc.Arbitrary<string>): fc.Arbitrary<Buffer> =>
  fc.tuple(text, fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 2 })).map(([whole, damage]) => {
    const bytes = Buffer.from(whole)
    for (const [at, byte] of damage) bytes[at % bytes.length] = byte
    return bytes
  })

const chunkSizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 400 })), {
  minLength: 1
})

const cut = (bytes: Buffer, sizes: ReadonlyArray<number>): Array<Buffer> => {
  const chunks: Array<Buffer> = []
  for (let at = 0; at < bytes.length; at += chunks.at(-1)!.length) {
    chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]!))
  }
  return chunks
}

const resultOf = (result: unknown): string => JSON.stringify({ jsonrpc: "2.0", id: ID, result })
const NOTIFICATION = '{"jsonrpc":"2.0","method":"notifications/message"}'

describe("stdio lines", () => {
  const LIMIT = 300

  const read = (chunks: ReadonlyArray<Buffer>): Array<readonly [kind: string, text?: string]> => {
    const seen: Array<readonly [string, string?]> = []
    const feed = splitLines(LIMIT, {
      onLine: (line) => seen.push(["line", line]),
      onOverlong: (fragment) => seen.push(["overlong", fragment]),
      onEndless: () => seen.push(["endless"])
    })
    for (const chunk of chunks) feed(chunk)
    return seen
  }

  const output = damaged(soup("\n", "\r\n", resultOf("é😀"), "x".repeat(LIMIT), "é".repeat(70), "y".repeat(4 * LIMIT)))

  it("reads the same from any bytes, however they are chunked", () =>
    fc.assert(
      fc.property(output, chunkSizes, (bytes, sizes) => assert.deepStrictEqual(read(cut(bytes, sizes)), read([bytes])))
    ))

  it("delivers exactly the finished lines that are within the limit", () =>
    fc.assert(
      fc.property(output, chunkSizes, (bytes, sizes) => {
        const finished = bytes.toString("latin1").split("\n").slice(0, -1)
        assert.deepStrictEqual(
          read(cut(bytes, sizes)).flatMap(([kind, text]) => (kind === "line" ? [text] : [])),
          finished.filter(({ length }) => length <= LIMIT).map((line) => Buffer.from(line, "latin1").toString())
        )
      })
    ))

  it("makes well-formed messages of any line, or none", () => {
    const error = fc.record({ code: fc.oneof(fc.integer(), json), message: json }, { requiredKeys: [] })
    const envelope = fc.record(
      { id: json, method: fc.oneof(unicode, json), params: json, result: json, error: fc.oneof(error, json) },
      { requiredKeys: [] }
    )
    const line = fc.oneof(envelope, fc.array(fc.oneof(envelope, json))).map((value) => JSON.stringify(value))
    fc.assert(
      fc.property(damaged(line), (bytes) => {
        for (const message of parseMessages(bytes.toString())) {
          if (message.kind === "error") {
            assert.isFinite(message.error.code)
            assert.isString(message.error.message)
          } else if (message.kind !== "result") {
            assert.isString(message.method)
            if (message.params !== undefined) assert.isObject(message.params)
            if (message.kind === "request") assert.oneOf(typeof message.id, ["string", "number"])
          }
        }
      })
    )
  })
})

describe("HTTP replies", () => {
  const LIMIT = 100_000
  const STREAM = "text/event-stream"

  type Script = (status: number, type: string, chunks: ReadonlyArray<Buffer>) => HttpTarget

  /** Runs a property that makes sites whose wire answers at once with the given chunks. */
  const scripted = (property: (script: Script) => fc.IProperty<any>) => () =>
    Effect.map(Supervisor.make("test"), (supervisor) => {
      const timers = new Timers(supervisor)
      const script: Script = (status, type, chunks) => ({
        clock: supervisor.clock,
        timers,
        maxMessageSize: LIMIT,
        url: new URL("http://localhost/mcp"),
        path: "/mcp",
        wire: (_, sink) => {
          sink.onSent()
          sink.onHead(status, { "content-type": type })
          for (const chunk of chunks) sink.onData(chunk)
          sink.onEnd()
          return () => {}
        }
      })
      fc.assert(property(script))
    })

  /** In the revision that never resumes a stream, so that the reply alone decides. */
  const ask = (target: HttpTarget): { outcomes: Array<RequestResult>; messages: Array<Inbound> } => {
    const seen = { outcomes: [] as Array<RequestResult>, messages: [] as Array<Inbound> }
    const receiver = { onMessage: () => assert.fail("It belongs to the request"), onEnd: () => assert.fail("It ended") }
    const channel = new StreamableHttp(target, { headers: {}, env: {}, resume: undefined, receiver })
    channel.revision = MODERN_REVISION
    channel.request({
      id: ID,
      body: "{}",
      headers: {},
      sent: false,
      onMessage: (message) => seen.messages.push(message),
      settle: (outcome) => seen.outcomes.push(outcome)
    })
    return seen
  }

  const eventsOf = (target: HttpTarget): Array<unknown> => {
    const seen: Array<unknown> = []
    const note = (what: unknown): unknown => seen.push(what)
    const request = { method: "GET", path: target.path, headers: {}, body: undefined } as const
    new Exchange(target, { cookies: [] }, request, { onEvent: note, onRetry: note, onDone: note }).start()
    return seen
  }

  const FIELDS = ["data: ", "data", "event: message", "event: other", "id: 7", "retry: 5", ": comment", "\ufeff"]
  const stream = damaged(
    soup(...FIELDS, "\n", "\r", "\r\n", "\n\n", `data: ${NOTIFICATION}\n\n`, `data: ${resultOf("é😀")}`)
  )

  it.effect(
    "reads the same events from any bytes, however they are chunked",
    scripted((script) =>
      fc.property(stream, chunkSizes, (bytes, sizes) =>
        assert.deepStrictEqual(eventsOf(script(200, STREAM, cut(bytes, sizes))), eventsOf(script(200, STREAM, [bytes])))
      )
    )
  )

  it.effect(
    "settles a request exactly once from any reply, and alike however it is chunked",
    scripted((script) =>
      fc.property(
        fc.constantFrom(200, 200, 200, 202, 302, 400, 500),
        fc.constantFrom(STREAM, "application/json", "text/html"),
        fc.oneof(stream, damaged(json.map(resultOf))),
        chunkSizes,
        (status, type, bytes, sizes) => {
          const whole = ask(script(status, type, [bytes]))
          assert.lengthOf(whole.outcomes, 1)
          assert.deepStrictEqual(ask(script(status, type, cut(bytes, sizes))), whole)
        }
      )
    )
  )

  const findsTheResult = (framing: fc.Arbitrary<{ start: string; newline: string }>) =>
    scripted((script) =>
      fc.property(json, framing, fc.nat(3), chunkSizes, (result, { start, newline }, notifications, sizes) => {
        const data = JSON.stringify({ jsonrpc: "2.0", id: ID, result }, null, 1).replace(/^|(?<=\n)/g, "data: ")
        const text = `${start}${`data: ${NOTIFICATION}\n\n: comment\n`.repeat(notifications)}${data}\n\n`
        const { outcomes, messages } = ask(script(200, STREAM, cut(Buffer.from(text.replaceAll("\n", newline)), sizes)))
        assert.deepStrictEqual(outcomes, [Result.succeed(result)])
        assert.lengthOf(messages, notifications)
      })
    )

  it.effect(
    "finds any result in an event stream, with each of the three line endings",
    findsTheResult(fc.record({ start: fc.constant(""), newline: fc.constantFrom("\n", "\r\n", "\r") }))
  )

  it.effect(
    "finds any result in an event stream that starts with a byte order mark",
    findsTheResult(fc.constant({ start: "\ufeff", newline: "\n" }))
  )

  it.effect(
    "refuses a reply of more bytes than the limit, however it is chunked",
    scripted((script) =>
      fc.property(
        fc.boolean(),
        fc.constantFrom("x", "é", "世"),
        fc.integer({ min: 5000, max: 2 * LIMIT }),
        (isStream, character, size) => {
          const body = resultOf(character.repeat(Math.ceil(LIMIT / Buffer.byteLength(character))))
          const chunks = cut(Buffer.from(isStream ? `data: ${body}\n\n` : body), [size])
          const { outcomes } = ask(script(200, isStream ? STREAM : "application/json", chunks))
          assert.deepStrictEqual(
            outcomes.map((outcome) => Result.isFailure(outcome) && outcome.failure),
            [{ _tag: "Oversized", limit: LIMIT }]
          )
        }
      )
    )
  )
})

describe("refusals", () => {
  const circumstances = (secrets: ReadonlyArray<string>): fc.Arbitrary<Circumstances> =>
    fc
      .record({ opening: fc.boolean(), hasSession: fc.boolean() })
      .map((flags) => ({ ...flags, name: "pool", secrets, now: NOW }))

  const status = fc.oneof(fc.constantFrom(400, 401, 403, 404, 429, 503), fc.integer({ min: 400, max: 999 }))
  const code = fc.oneof(fc.constantFrom(-32000, -32001, -32600, -32601, -32602, -32700), fc.integer())
  const words = soup("Session not found", "session", "\n", "\u001b[31m", "<html>", " ", "z".repeat(500))
  const retryAfter = fc.oneof(
    soup("1", "9".repeat(400), ".", "-", " ", "Thu, 01 Jan 2026 ", "00:00:09", " GMT"),
    unicode
  )

  const refusal: fc.Arbitrary<Fault> = fc.record({
    _tag: fc.constant("HttpError" as const),
    status,
    body: damaged(
      fc.oneof(
        words,
        fc.record({ error: fc.record({ code, message: words, data: json }) }).map((body) => JSON.stringify(body))
      )
    ).map(String),
    retryAfter: fc.option(retryAfter, { nil: undefined }),
    challenge: fc.option(
      soup("Bearer ", "error=", "insufficient_scope", "scope=", "resource_metadata=", "http://localhost/", '"', ", "),
      { nil: undefined }
    )
  })

  it("makes of any refusal a typed failure, whose message is one short line that names the pool", () =>
    fc.assert(
      fc.property(refusal, circumstances([]), (fault, given) => {
        const { error } = judge(fault, given)
        assert.oneOf(error._tag, ["RequestError", "SessionTerminated", "Unavailable", "Unauthorized", "OutcomeUnknown"])
        assert.match(error.message, /^pool: \P{Cc}{1,500}$/u)
      })
    ))

  it("never takes a refusal for a lost session when the request carried none", () =>
    fc.assert(
      fc.property(refusal, circumstances([]), (fault, given) => {
        assert.notStrictEqual(judge(fault, { ...given, hasSession: false }).session, "lost")
      })
    ))

  const token = fc.stringMatching(/^[A-Za-z0-9._~+/-]{8,40}={0,2}$/).map((rest) => `${rest}s3cr3t`)
  const carriers = [
    (secret: string) => ({ authorization: `Bearer ${secret}` }),
    (secret: string) => ({ cookie: `theme=dark; login=${secret}` }),
    (secret: string) => ({ "x-tenant-key": secret })
  ]

  const assertMasked = (faultOf: fc.Arbitrary<(secret: string) => Fault>): void =>
    fc.assert(
      fc.property(token, fc.constantFrom(...carriers), faultOf, circumstances([]), (secret, carry, quoting, given) => {
        const { error } = judge(quoting(secret), { ...given, secrets: secretsOf(carry(secret)) })
        const shown = error.message + JSON.stringify({ ...error })
        assert.notInclude(shown, "s3cr3t")
        // Nor its start, where the message is cut short.
        assert.notInclude(shown, secret.slice(0, 8))
      })
    )

  const quotedAs = (encode: (secret: string) => string): fc.Arbitrary<(secret: string) => Fault> =>
    fc.tuple(status, code, fc.nat(320), fc.nat(4)).map(([status, code, offset, place]) => (secret) => {
      const message = `${"#".repeat(offset)}${encode(secret)} is wrong`
      const faults: Array<Fault> = [
        { _tag: "HttpError", status, body: message },
        { _tag: "HttpError", status, body: JSON.stringify({ error: { code, message } }) },
        { _tag: "RpcError", error: { code, message, data: { seen: [message] } } },
        { _tag: "Cut", detail: message },
        { _tag: "Unsent", detail: message }
      ]
      return faults[place]!
    })

  it("masks a credential that the server quotes", () => assertMasked(quotedAs((secret) => secret)))

  it("masks a credential that the server quotes in a form", () =>
    assertMasked(quotedAs((secret) => new URLSearchParams({ secret }).toString())))

  it("masks a credential that the server quotes in a URL", () => assertMasked(quotedAs(encodeURIComponent)))

  it("masks a credential that the server quotes in JSON with escaped slashes", () =>
    assertMasked(quotedAs((secret) => JSON.stringify({ secret }).replaceAll("/", "\\/"))))

  it("masks a credential that is a key in an error's data", () =>
    assertMasked(
      code.map((code) => (secret) => ({
        _tag: "RpcError",
        error: { code, message: "", data: { [secret]: "expired" } }
      }))
    ))

  it("reads any Retry-After as nothing, or as a wait of up to a day", () =>
    fc.assert(
      fc.property(retryAfter, (header) => {
        const wait = parseRetryAfter(header, NOW)
        assert.isTrue(wait === undefined || (wait >= 0 && wait <= DAY))
      })
    ))

  it("reads Retry-After alike as seconds and as a date", () =>
    fc.assert(
      fc.property(fc.nat(DAY / 1000), (seconds) => {
        assert.strictEqual(parseRetryAfter(String(seconds), NOW), seconds * 1000)
        assert.strictEqual(parseRetryAfter(new Date(NOW + seconds * 1000).toUTCString(), NOW), seconds * 1000)
      })
    ))
})

const TO = { path: "/mcp", isSecure: true }

const setCookie = fc
  .tuple(
    fc.oneof(fc.constantFrom("a=", "b=", "__proto__=", "constructor=", "="), fc.string()),
    soup("1", '"', "%", "%0D%0A", "=", ",", " ", "; ", "; Max-Age=", "-", "9".repeat(400), "; Expires=", "1 Jan 2030")
  )
  .map((parts) => parts.join(""))

const jar = fc
  .array(fc.array(setCookie, { maxLength: 4 }), { maxLength: 4 })
  .map((responses) => responses.reduce((cookies: ReadonlyArray<Cookie>, lines) => absorb(cookies, lines, NOW, TO), []))

describe("cookies", () => {
  it("turns any Set-Cookie headers into a header that HTTP can carry, with one pair for each cookie", () =>
    fc.assert(
      fc.property(jar, (cookies) => {
        const header = cookieHeader(cookies, undefined, NOW, TO)
        const names = header ? header.split("; ").map((pair) => pair.split("=")[0]) : []
        assert.match(header, FIELD_VALUE)
        assert.deepStrictEqual(names, [...new Set(cookies.map(({ name }) => name))])
      })
    ))

  it("sends a cookie back as it came until it expires, unless the caller has one of that name", () =>
    fc.assert(
      fc.property(
        fc.stringMatching(/^[A-Za-z][\w.-]{0,20}$/),
        fc.stringMatching(/^[\w%+/=:|.~-]{1,60}$/),
        fc.integer({ min: 1, max: 1e8 }),
        (name, value, seconds) => {
          const cookies = absorb([], `${name}=${value}; Path=/; Max-Age=${seconds}; HttpOnly`, NOW, TO)
          assert.strictEqual(cookieHeader(cookies, undefined, NOW + seconds * 1000 - 1, TO), `${name}=${value}`)
          assert.strictEqual(cookieHeader(cookies, undefined, NOW + seconds * 1000, TO), "")
          assert.strictEqual(cookieHeader(cookies, `${name}=own`, NOW, TO), `${name}=own`)
        }
      )
    ))
})

describe("stored records", () => {
  const saved: fc.Arbitrary<SavedSession> = fc.record({
    sessionId: fc.string({ minLength: 1 }),
    openedAt: fc.nat(),
    cookies: jar,
    handshake: fc.record({
      revision: fc.constant("2025-11-25"),
      server: fc.record({ name: unicode, version: unicode }),
      capabilities: fc.record({ tools: fc.record({ listChanged: fc.boolean() }) }, { requiredKeys: [] }),
      instructions: unicode
    })
  })

  it("reads back whatever it saved, with any cookies that a server set", () =>
    fc.assert(
      fc.property(saved, (session) =>
        assert.deepStrictEqual<unknown>(
          decodeSaved(encodeSaved(session)),
          JSON.parse(JSON.stringify({ format: 1, ...session }))
        )
      )
    ))

  it("reads a damaged record as nothing, or as a session that HTTP can carry", () => {
    const field = fc.constantFrom("format", "sessionId", "openedAt", "handshake", "cookies")
    const altered = fc
      .tuple(saved, field, json)
      .map(([session, name, value]) => JSON.stringify({ format: 1, ...session, [name]: value }))
    fc.assert(
      fc.property(fc.oneof(altered, damaged(saved.map(encodeSaved)).map(String), unicode), (record) => {
        const session = decodeSaved(record)
        if (!session) return
        assert.isNotEmpty(session.sessionId)
        assert.isFinite(session.openedAt)
        assert.match(
          session.sessionId + session.handshake.revision + cookieHeader(session.cookies, "", 0, TO),
          FIELD_VALUE
        )
      })
    )
  })
})

describe("x-mcp-header", () => {
  const name = fc.constantFrom("a", "b", "properties", "constructor", "x-mcp-header")
  const { schema } = fc.letrec((tie) => ({
    schema: fc.record(
      {
        type: fc.constantFrom("string", "string", "integer", "boolean", "number", "object"),
        "x-mcp-header": fc.oneof(
          { arbitrary: fc.constantFrom("A", "a", "B", "C"), weight: 4 },
          { arbitrary: json, weight: 1 }
        ),
        properties: fc.oneof({ maxDepth: 2 }, json, fc.dictionary(name, tie("schema"), { maxKeys: 2 }))
      },
      { requiredKeys: ["type"] }
    )
  }))
  const inputSchema = fc.record({ properties: fc.dictionary(name, schema, { minKeys: 1, maxKeys: 2 }) })

  it("hides the tool or gives headers that HTTP can carry, for any schema and any arguments", () =>
    fc.assert(
      fc.property(fc.oneof(inputSchema, json), unicode, fc.dictionary(name, json), (declared, tool, args) => {
        const mirrors = mirrorsOf(declared)
        if (!mirrors) return
        const headers = mirroredHeaders("tools/call", { name: tool, arguments: args }, new Map([[tool, mirrors]]))
        for (const [header, value] of Object.entries(headers)) {
          assert.match(header, TOKEN)
          assert.match(value, /^[\t\x20-\x7e]*$/)
        }
      })
    ))

  it("mirrors any string, at any depth, so that the server reads the same string", () =>
    fc.assert(
      fc.property(
        fc.array(name, { minLength: 1, maxLength: 4 }),
        soup(" ", "\n", "=?base64?", "?=", "a"),
        (path, text) => {
          const leaf: object = { type: "string", "x-mcp-header": "Region" }
          const declared = path.reduceRight((inner, step) => ({ type: "object", properties: { [step]: inner } }), leaf)
          const args = path.reduceRight((inner: unknown, step) => ({ [step]: inner }), text)
          const mirrors = new Map([["tool", mirrorsOf(declared)!]])
          // HTTP drops the space around a value.
          const sent = mirroredHeaders("tools/call", { name: "tool", arguments: args }, mirrors)[
            "mcp-param-region"
          ]!.trim()
          const encoded = /^=\?base64\?(.*)\?=$/.exec(sent)?.[1]
          assert.strictEqual(encoded === undefined ? sent : Buffer.from(encoded, "base64").toString(), text)
        }
      )
    ))
})
