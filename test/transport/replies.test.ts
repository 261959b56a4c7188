import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { advance, settle, textOf } from "../support/pool.ts"
import { DONE, type Script, type Seen, SSE, withScript } from "../support/scripted.ts"

const CUT = { _tag: "OutcomeUnknown", reason: "cut" }

describe("a result on the GET stream", () => {
  const endings: Record<string, Script> = {
    "202": ({ response }) => response.send(202),
    "202 with a body": ({ response }) => response.send(202, "Accepted"),
    "an empty 200": ({ response }) => response.send(200),
    "an empty batch": ({ response }) => response.send(200, "[]"),
    "an empty stream": ({ response }) => response.send(200, "", SSE),
    "no answer yet": () => {}
  }

  it.effect.each(Object.keys(endings))("reaches its own call, after %s to the POST", (ending) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript((seen) => seen.method === "tools/call" && endings[ending]!(seen))
      const calls = yield* Effect.forEach(["a", "b"], (name) => Effect.forkChild(session.callTool(name)))
      yield* advance("30 seconds")
      for (const { id, params } of sent("tools/call").reverse()) {
        sent("GET")[0]!.response.sendEvent({ id, result: { content: [{ type: "text", text: params.name }] } })
      }
      assert.deepStrictEqual((yield* Fiber.joinAll(calls)).map(textOf), ["a", "b"])
      assert.deepStrictEqual([sent("tools/call").length, sent("notifications/cancelled").length], [2, 0])
    })
  )

  it.effect.each([
    ["202", "timeout"],
    ["an empty stream", "cut"]
  ])("that never comes after %s is OutcomeUnknown, and the call is not repeated", ([ending, reason]) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript((seen) => seen.method === "tools/call" && endings[ending!]!(seen))
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("pay")))
      yield* advance("60 seconds")
      assert.include(yield* Fiber.join(call), { _tag: "OutcomeUnknown", reason })
      assert.lengthOf(sent("tools/call"), 1)
    })
  )

  it.effect.each([true, false])("is not awaited if there is no such stream (listen: %s)", (listen) =>
    Effect.gen(function* () {
      const script: Script = ({ method, response }) =>
        method === "GET" ? response.send(405) : method === "tools/call" && response.send(202)
      const { session } = yield* withScript(script, {}, { listen })
      const error = yield* Effect.flip(session.callTool("pay"))
      assert.strictEqual(error._tag, "InvalidResult")
      assert.include(error.message, "no GET stream")
    })
  )

  it.effect("is awaited while a stream that has worked is refused", () =>
    Effect.gen(function* () {
      let isRefusing = false
      const { session, sent } = yield* withScript(({ method, response }) =>
        method === "GET" ? isRefusing && response.send(400) : method === "tools/call" && response.send(202)
      )
      yield* session.ping()
      isRefusing = true
      sent("GET")[0]!.response.end()
      yield* advance("1 second")
      const call = yield* Effect.forkChild(session.callTool("pay"))
      yield* settle
      isRefusing = false
      yield* advance("10 seconds")
      sent("GET")
        .at(-1)!
        .response.sendEvent({ id: sent("tools/call")[0]!.id, result: DONE })
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
    })
  )

  it.effect("is no longer awaited once the session is lost", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method, response, sessionId }) =>
        method === "tools/call"
          ? response.send(202)
          : method === "ping" && sessionId === "session-1" && response.send(404)
      )
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("pay")))
      yield* settle
      yield* session.ping()
      assert.include(yield* Fiber.join(call), CUT)
      assert.lengthOf(sent("tools/call"), 1)
    })
  )

  it.effect("may also come on another call's stream", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method }) => method === "tools/call")
      const call = yield* Effect.forkChild(session.callTool("first"))
      const other = yield* Effect.forkChild(session.callTool("second"))
      yield* settle
      const named = (name: string) => sent("tools/call").find(({ params }) => params.name === name)!
      named("second").response.sendEvent({ id: named("first").id, result: DONE })
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
      yield* Fiber.interrupt(other)
    })
  )
})

describe("an error with no id on a call's stream", () => {
  const noisy =
    (rest: Script): Script =>
    (seen) => {
      if (seen.method !== "tools/call") return false
      seen.response.sendEvent({ id: null, error: { code: -32603, message: "Oops" } })
      return rest(seen)
    }

  it.effect("gives way to a result that follows it", () =>
    Effect.gen(function* () {
      const { session } = yield* withScript(noisy(({ id, response }) => response.answer({ id, result: DONE })))
      assert.strictEqual(textOf(yield* session.callTool("pay")), "done")
    })
  )

  it.effect.each(["ends", "stays silent"])("is the answer if the stream %s", (fate) =>
    Effect.gen(function* () {
      const { session } = yield* withScript(noisy(({ response }) => void (fate === "ends" && response.end())))
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("pay")))
      yield* advance(fate === "ends" ? 0 : "60 seconds")
      assert.include(yield* Fiber.join(call), { _tag: "RequestError", code: -32603 })
    })
  )
})

describe("a resume that is refused", () => {
  /** Cuts the call's stream after its first event, and gives the result to the first resume that `refuse` lets through. */
  const resumable = (refuse: Script, firstEvent = "id: 1\ndata:\n\n"): Script => {
    let id: unknown
    return (seen) => {
      if (seen.method === "resume") return refuse(seen) !== false || seen.response.sendEvent({ id, result: DONE })
      if (seen.method !== "tools/call") return false
      id = seen.id
      seen.write(firstEvent)
      return seen.response.cut()
    }
  }

  const refuseWith = (how: number | string, { response, refuseConnection }: Seen) =>
    typeof how === "number" ? response.send(how) : refuseConnection()

  it.effect.each([503, 502, 409, 429, 401, "ECONNREFUSED"])("with %s is tried again", (how) =>
    Effect.gen(function* () {
      let refusals = 8
      const { session, sent } = yield* withScript(resumable((seen) => refusals-- > 0 && refuseWith(how, seen)))
      const call = yield* Effect.forkChild(session.callTool("pay"))
      yield* advance("15 seconds")
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
      assert.deepStrictEqual([sent("tools/call").length, sent("resume").length], [1, 9])
    })
  )

  it.effect.each([
    [404, 3],
    [400, 3],
    [405, 1]
  ])("with %s is given up after %s tries, and the call is not repeated", ([status, tries]) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(resumable(({ response }) => response.send(status!, "No session")))
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("pay")))
      yield* advance("1 second")
      assert.include(yield* Fiber.join(call), CUT)
      assert.deepStrictEqual([sent("tools/call").length, sent("resume").length], [1, tries])
    })
  )

  it.effect("is given up at requestTimeout, and tried no sooner than Retry-After", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(
        resumable(({ response }) => response.send(503, "", { "retry-after": "25" }))
      )
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("pay")))
      yield* advance("60 seconds")
      assert.include(yield* Fiber.join(call), CUT)
      yield* advance("60 seconds")
      assert.deepStrictEqual([sent("tools/call").length, sent("resume").length], [1, 3])
    })
  )

  it.effect("with 401 refreshes the token once, and keeps the call's own headers", () =>
    Effect.gen(function* () {
      let refreshes = 0
      const { session, sent } = yield* withScript(
        resumable(({ headers, response }) => headers.authorization !== "Bearer 1" && response.send(401)),
        {
          headers: () => ({ authorization: `Bearer ${refreshes}` }),
          onUnauthorized: () =>
            Effect.delay(
              Effect.sync(() => void refreshes++),
              1000
            )
        }
      )
      const call = yield* Effect.forkChild(session.callTool("pay", {}, { headers: { "x-call": "own" } }))
      yield* advance("5 seconds")
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
      assert.deepStrictEqual([refreshes, sent("resume").at(-1)!.headers["x-call"]], [1, "own"])
    })
  )

  it.effect.each([
    ["brings a new event id", (count: number) => `id: ${count + 1}\ndata:\n\n`, 0],
    ["lasts a while", () => ": waiting\n\n", 1500]
  ] as const)("or cut goes on for as long as each %s", ([, text, lasts]) =>
    Effect.gen(function* () {
      let count = 0
      const { session, sent } = yield* withScript(
        resumable(({ write, response }) => {
          if (++count > 6) return false
          write(text(count))
          if (lasts === 0) response.cut()
          return true
        })
      )
      const call = yield* Effect.forkChild(session.callTool("pay"))
      for (let round = 0; round < 8; round++) {
        yield* advance(lasts + 500)
        if (lasts > 0) sent("resume").at(-1)!.response.cut()
      }
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
      assert.lengthOf(sent("resume"), 7)
    })
  )

  it.effect("follows a first event of {} too", () =>
    Effect.gen(function* () {
      const { session } = yield* withScript(resumable(() => false, "id: 1\ndata: {}\n\n"))
      const call = yield* Effect.forkChild(session.callTool("pay"))
      yield* advance(100)
      assert.strictEqual(textOf(yield* Fiber.join(call)), "done")
    })
  )
})
