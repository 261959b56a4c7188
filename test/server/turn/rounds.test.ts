/** What becomes of a turn whose question gets a wrong answer, a late one or none. */
import { it } from "@effect/vitest"
import { Effect, Exit, Scope } from "effect"
import { AgentServer, type Connection, SessionHost } from "mcp-sessions/server"
import { describe, expect } from "vitest"
import { byHeader, captureLogs, makeApp, settle } from "../support/app.ts"
import { pass } from "../support/clock.ts"
import { type Answer, ENVELOPE, eventsIn, read, Wire } from "../support/wire.ts"

const QUESTION = { message: "Sure?", requestedSchema: { type: "object", properties: {} } } as const
const CAN_ANSWER = { ...ENVELOPE, "io.modelcontextprotocol/clientCapabilities": { elicitation: {} } }
const HEADERS = { "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "agent" }

const round = (wire: Wire, more: any = {}, signal: AbortSignal | null = null): Effect.Effect<Answer> => {
  const params = { name: "agent", arguments: { request: "" }, ...more, _meta: { ...CAN_ANSWER, ...more._meta } }
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params })
  return Effect.promise(() => wire.raw({ body, headers: HEADERS, signal }).then(read))
}

const answerTo = ({ result: { requestState, inputRequests } }: Answer, action = "accept") => ({
  requestState,
  inputResponses: Object.fromEntries(Object.keys(inputRequests).map((key) => [key, { action }]))
})

type Run = AgentServer.Options["run"]

const askOnce = ({ elicit }: AgentServer.Turn): Effect.Effect<string> =>
  Effect.match(elicit(QUESTION), { onSuccess: ({ action }) => action, onFailure: ({ reason }) => reason })

describe.each(["direct", "wrapped"])("a turn that asks (%s)", (kind) => {
  const start = Effect.fnUntraced(function* (run: Run = askOnce, { multiTurn, ...options }: any = {}) {
    const [app, turns, { logs, layer }] = [makeApp(), [] as Array<AgentServer.Turn>, captureLogs()]
    const agent = AgentServer.make({ name: "agent", multiTurn, run: (turn) => (turns.push(turn) ? run(turn) : "") })
    const server = kind === "direct" ? agent : (connection: Connection) => agent(connection)
    const scope = yield* Scope.fork(yield* Effect.scope)
    const given = { server, conversations: app.conversations, principal: byHeader, drainTimeout: 0, ...options }
    const host = yield* SessionHost.make(given as SessionHost.Options).pipe(Effect.provide(layer), Scope.provide(scope))
    const wire = new Wire(host.fetch).with({ "x-user": "alice" })
    const stats = Effect.andThen(settle, host.stats)
    return { app, turns, logs, wire, stats, stop: Scope.close(scope, Exit.void) }
  })

  describe("in revision 2026-07-28", () => {
    it.effect("goes on for its owner only, once, and then leaves nothing", () =>
      Effect.gen(function* () {
        const { wire, turns, stats } = yield* start()
        const answer = answerTo(yield* round(wire))
        expect(yield* stats).toMatchObject({ busy: 1, created: 1, deleted: 0 })
        const foreign = yield* round(wire.with({ "x-user": "bob" }), answer)
        const elsewhere = yield* start()
        const misrouted = yield* round(elsewhere.wire, answer)
        expect((yield* round(wire, answer)).text).toBe("accept")
        for (const { result, text } of [foreign, misrouted, yield* round(wire, answer)]) {
          expect([result.isError, text]).toEqual([true, expect.stringContaining("was not run again")])
        }
        expect([turns.length, elsewhere.turns.length]).toEqual([1, 0])
        expect(yield* stats).toMatchObject({ open: 0, created: 1, deleted: 1 })
      })
    )

    it.effect("asks again if the next round has no answer, and fails if it has a malformed one", () =>
      Effect.gen(function* () {
        const { wire } = yield* start()
        const first = yield* round(wire)
        const second = yield* round(wire, { requestState: first.result.requestState })
        expect(second.result.inputRequests).toEqual(first.result.inputRequests)
        expect((yield* round(wire, answerTo(second, "perhaps"))).text).toBe("failed")
      })
    )

    it.effect("reports progress to the round in flight", () =>
      Effect.gen(function* () {
        const { wire } = yield* start((turn) =>
          Effect.andThen(turn.progress("before"), askOnce(turn)).pipe(Effect.tap(turn.progress("after")))
        )
        const first = yield* round(wire, { _meta: { progressToken: "a" } })
        const second = yield* round(wire, { ...answerTo(first), _meta: { progressToken: "b" } })
        expect([first.messages[0].params, second.messages[0].params]).toEqual([
          { message: "before", progressToken: "a", progress: 1 },
          { message: "after", progressToken: "b", progress: 2 }
        ])
      })
    )

    it.effect.each([false, true])("is aborted if no round comes for 10 minutes (multiTurn: %s)", (multiTurn) =>
      Effect.gen(function* () {
        const wentOn: Array<string> = []
        const run: Run = (turn) => Effect.map(askOnce(turn), (outcome) => String(wentOn.push(outcome)))
        const { wire, turns, stats, logs } = yield* start(run, { multiTurn, idleTimeToLive: "1 minute" })
        const answer = answerTo(yield* round(wire))
        yield* pass("599 seconds")
        expect([turns[0]!.signal.aborted, (yield* stats).deleted]).toEqual([false, 0])
        yield* pass("1 second")
        expect((yield* round(wire, answer)).result.isError).toBe(true)
        yield* pass("2 minutes")
        expect([turns.length, turns[0]!.signal.aborted, wentOn, logs]).toEqual([1, true, [], []])
        expect(yield* stats).toMatchObject({ open: 0, deleted: 1 })
      })
    )

    it.effect.each([false, true])("is aborted at shutdown (multiTurn: %s)", (multiTurn) =>
      Effect.gen(function* () {
        const { wire, turns, app, stop } = yield* start((turn) => Effect.uninterruptible(askOnce(turn)), { multiTurn })
        yield* round(wire)
        yield* stop
        expect(turns[0]!.signal.aborted).toBe(true)
        expect(app.created).toHaveLength(1)
      })
    )

    it.effect("is aborted if its client leaves a later round", () =>
      Effect.gen(function* () {
        const leaving = new AbortController()
        const leave = Effect.andThen(
          settle,
          Effect.sync(() => leaving.abort())
        )
        const { wire, turns, stats } = yield* start((turn) =>
          askOnce(turn).pipe(Effect.andThen(leave), Effect.andThen(Effect.never))
        )
        yield* round(wire, answerTo(yield* round(wire)), leaving.signal)
        expect(yield* stats).toMatchObject({ open: 0, deleted: 1 })
        expect(turns[0]!.signal.aborted).toBe(true)
      })
    )

    it.effect("takes no late answer for that of its next question, and keeps its result for the next round", () =>
      Effect.gen(function* () {
        const patient = (turn: AgentServer.Turn) => Effect.timeoutOption(askOnce(turn), "1 minute")
        const { wire } = yield* start((turn) =>
          Effect.map(Effect.all([patient(turn), patient(turn)]), (both) => String(both.map(({ _tag }) => _tag)))
        )
        const first = yield* round(wire)
        yield* pass("1 minute")
        const second = yield* round(wire, answerTo(first))
        yield* pass("1 minute")
        expect((yield* round(wire, answerTo(second))).text).toBe("None,None")
      })
    )

    it.effect.each([false, true])("gets its next round at its principal's limit (multiTurn: %s)", (multiTurn) =>
      Effect.gen(function* () {
        const { wire } = yield* start(askOnce, { maxSessionsPerPrincipal: 1, multiTurn })
        const asked = yield* round(wire)
        expect((yield* round(wire)).status).toBe(503)
        expect((yield* round(wire, answerTo(asked))).result?.content[0].text).toBe("accept")
      })
    )

    it.effect("leaves half of the capacity for the next rounds", () =>
      Effect.gen(function* () {
        const { wire } = yield* start(askOnce, { capacity: 4 })
        const waiting = [yield* round(wire), yield* round(wire)]
        expect((yield* round(wire)).text).toBe("capacity")
        for (const asked of waiting) expect((yield* round(wire, answerTo(asked))).text).toBe("accept")
        expect((yield* round(wire)).result.resultType).toBe("input_required")
      })
    )
  })

  describe("in a session", () => {
    /** Starts a call, and reads its stream up to the question. */
    const asked = (wire: Wire) =>
      Effect.promise(async () => {
        const session = await wire.open()
        const { body } = await session.start("tools/call", { name: "agent", arguments: { request: "" } })
        const reader = body!.pipeThrough(new TextDecoderStream()).getReader()
        const next = async (): Promise<any> => {
          const { value, done } = await reader.read()
          return done ? undefined : (eventsIn(value).at(-1) ?? next())
        }
        const result = async (): Promise<string> => {
          const message = await next()
          return message.result ? message.result.content[0].text : result()
        }
        return { session, question: await next(), result: Effect.promise(result), leave: () => reader.cancel() }
      })

    it.effect("times out after 10 minutes, and takes no other session's answer meanwhile", () =>
      Effect.gen(function* () {
        const { wire } = yield* start()
        const [first, second] = [yield* asked(wire), yield* asked(wire)]
        const answer = ({ id }: any, action: string) =>
          Effect.promise(() => second.session.post({ jsonrpc: "2.0", id, result: { action } }))
        yield* answer(first.question, "accept")
        yield* pass("599 seconds")
        yield* answer(second.question, "decline")
        yield* pass("1 second")
        expect([yield* first.result, yield* second.result]).toEqual(["timeout", "decline"])
      })
    )

    it.effect("does not wait for a client that has dropped the call's stream", () =>
      Effect.gen(function* () {
        const outcomes: Array<string> = []
        const { wire } = yield* start((turn) => Effect.map(askOnce(turn), (outcome) => String(outcomes.push(outcome))))
        yield* Effect.promise((yield* asked(wire)).leave)
        yield* settle
        expect(outcomes).toEqual(["failed"])
      })
    )

    it.effect("cannot ask once it has ended, or without a handshake", () =>
      Effect.gen(function* () {
        const { wire, turns } = yield* start(() => "done")
        yield* Effect.promise(async () => (await wire.open()).ask(""))
        expect(yield* askOnce(turns[0]!)).toBe("cancelled")
        const stateless = yield* start(askOnce, { stateless: true })
        expect((yield* Effect.promise(() => stateless.wire.ask(""))).text).toBe("unsupported")
      })
    )
  })

  it.effect("dies of a question that the protocol does not allow", () =>
    Effect.gen(function* () {
      const nested = { message: "?", requestedSchema: { type: "object", properties: { a: { type: "object" } } } }
      const { wire, logs } = yield* start(({ elicit }) => Effect.as(elicit(nested as never), ""))
      expect((yield* round(wire)).text).toBe("The agent failed unexpectedly.")
      expect(logs).toEqual([expect.stringContaining("failed with a defect")])
    })
  )
})
