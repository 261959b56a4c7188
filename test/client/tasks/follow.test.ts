import { assert, describe, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Schema, Scope } from "effect"
import { Retry, type Session, type SessionPool } from "mcp-sessions"
import { advance, settle, textOf } from "../../support/pool.ts"
import { DONE, HELLO, type Seen, withScript } from "../../support/scripted.ts"

const EXTENSION = "io.modelcontextprotocol/tasks"
const QUESTION = {
  method: "elicitation/create",
  params: { message: "Sure?", requestedSchema: { type: "object", properties: {} } }
}

const seconds = (count: number) => Effect.replicateEffect(advance(1000), count, { discard: true })

/** A server whose tool `work` needs a task. A test changes `state`, and `intercept` may answer a request in its place. */
const withTasks = Effect.fnUntraced(function* (
  form: "legacy" | "modern",
  options: Partial<SessionPool.Options<any>> = {}
) {
  const state = {
    task: { status: "working" } as Record<string, unknown>,
    taskSupport: "required",
    intercept: (_: Seen): unknown => false
  }
  const isModern = form === "modern"
  const task = () => ({ taskId: "t1", [isModern ? "pollIntervalMs" : "pollInterval"]: 1000, ...state.task })
  const tool = (name: string, taskSupport?: string) => ({
    name,
    inputSchema: { type: "object" },
    execution: { taskSupport }
  })
  let sessions = 0
  const resultOf = ({ method, params }: Seen): object | undefined => {
    if (method === "initialize")
      return { ...HELLO, capabilities: { tools: {}, tasks: { requests: { tools: { call: {} } } } } }
    if (method === "server/discover")
      return { supportedVersions: ["2026-07-28"], capabilities: { tools: {}, extensions: { [EXTENSION]: {} } } }
    if (method === "tools/list") return { tools: [tool("work", state.taskSupport), tool("plain")] }
    if (method === "tools/call" && params.name === "work" && (isModern || params.task))
      return isModern ? { resultType: "task", ...task() } : { task: task() }
    if (method === "tasks/get") return task()
    if (method === "tasks/result") return state.task.result as object
  }
  const script = (seen: Seen): unknown => {
    if (state.intercept(seen) !== false) return
    const result = resultOf(seen)
    const headers = seen.method === "initialize" ? { "mcp-session-id": `session-${++sessions}` } : {}
    return result ? seen.response.answer({ id: seen.id, result }, headers) : false
  }
  const scope = yield* Scope.fork(yield* Effect.scope)
  const made = yield* Scope.provide(withScript(script, { drainTimeout: 0, ...options }, { protocol: form }), scope)
  const complete = Effect.sync(() => {
    state.task = { status: "completed", result: DONE }
  })
  const onPoll = (answer: (seen: Seen) => unknown) => {
    state.intercept = (seen) => seen.method === "tasks/get" && answer(seen)
  }
  const call = (options?: Session.CallOptions) =>
    Effect.tap(Effect.forkChild(made.session.callTool("work", {}, options)), settle)
  return { ...made, state, complete, onPoll, call, shutdown: Scope.close(scope, Exit.void) }
})

const failureOf = <A, E>(fiber: Fiber.Fiber<A, E>) => Effect.flip(Fiber.join(fiber))

describe.each(["legacy", "modern"] as const)("following a task in the %s form", (form) => {
  it.effect("polls at the server's pace, beyond requestTimeout, with no permit, and keeps the session", () =>
    Effect.gen(function* () {
      const options = { maxConcurrency: 1, requestTimeout: 2000, idleTimeToLive: 3000 }
      const { session, pool, call, complete, sent } = yield* withTasks(form, options)
      const calling = yield* call()
      yield* seconds(10)
      assert.deepStrictEqual([sent("tasks/get").length, (yield* pool.stats).busy], [11, 1])
      yield* session.callTool("plain")
      yield* Effect.andThen(complete, seconds(1))
      assert.deepStrictEqual(yield* Fiber.join(calling), DONE)
      assert.deepStrictEqual([sent("tools/list").length, sent("tasks/cancel").length], [1, 0])
    })
  )

  it.effect.each<[string, (seen: Seen) => unknown]>([
    ["cuts", ({ response }) => response.cut()],
    ["502", ({ response }) => response.send(502)],
    ["429", ({ response }) => response.send(429)],
    ["silence", () => {}]
  ])("survives two minutes of %s, and does not call again", ([, fault]) =>
    Effect.gen(function* () {
      const { call, complete, onPoll, sent } = yield* withTasks(form)
      const calling = yield* call({ idempotent: true })
      onPoll(fault)
      yield* Effect.andThen(seconds(120), complete)
      onPoll(() => false)
      yield* seconds(62)
      assert.deepStrictEqual([yield* Fiber.join(calling), sent("tools/call").length], [DONE, 1])
    })
  )

  it.effect.each<[string, (seen: Seen) => object]>([
    ["was cancelled", () => ({ result: { taskId: "t1", status: "cancelled" } })],
    ["is no longer known", () => ({ error: { code: -32602, message: "Task not found" } })],
    ["cannot be asked about", () => ({ error: { code: -32601, message: "Method not found" } })],
    ["only gets internal errors", () => ({ error: { code: -32603, message: "Oops" } })]
  ])("a task that %s has an unknown outcome, and even an idempotent call is not repeated", ([, reply]) =>
    Effect.gen(function* () {
      const { call, onPoll, sent } = yield* withTasks(form)
      const calling = yield* call({ idempotent: true })
      onPoll((seen) => seen.response.answer({ id: seen.id, ...reply(seen) }))
      yield* seconds(6)
      assert.deepStrictEqual([(yield* failureOf(calling))._tag, sent("tools/call").length], ["OutcomeUnknown", 1])
    })
  )

  it.effect.each([
    [{ code: -32000, message: "No funds" }, "RequestError"],
    [{ code: -32603, message: "Stopped", data: { _tag: "OutcomeUnknown" } }, "OutcomeUnknown"]
  ] as const)("a task that failed with %j fails as a plain call would", ([error, tag]) =>
    Effect.gen(function* () {
      const { call, state } = yield* withTasks(form)
      state.task = { status: "failed", error }
      state.intercept = ({ method, id, response }) => method === "tasks/result" && response.answer({ id, error })
      assert.strictEqual((yield* failureOf(yield* call()))._tag, tag)
    })
  )

  it.effect("a status that is none of the five is no success", () =>
    Effect.gen(function* () {
      const { call, state, session } = yield* withTasks(form)
      state.task = { status: "done", result: DONE }
      const errors = [yield* failureOf(yield* call()), yield* Effect.flip(session.task("t1").status)]
      assert.deepStrictEqual(
        errors.map(({ _tag }) => _tag),
        ["InvalidResult", "InvalidResult"]
      )
    })
  )

  it.effect("interruption and timeout cancel the task of a call, even where its session then ends", () =>
    Effect.gen(function* () {
      const { call, sent } = yield* withTasks(form, { pooling: false })
      yield* Effect.andThen(Effect.flatMap(call(), Fiber.interrupt), settle)
      assert.deepStrictEqual(
        sent("tasks/cancel").map(({ params }) => params.taskId),
        ["t1"]
      )
      const late = yield* Effect.tap(call({ timeout: 2500 }), seconds(3))
      assert.deepStrictEqual([(yield* failureOf(late))._tag, sent("tasks/cancel").length], ["OutcomeUnknown", 2])
    })
  )

  it.effect("result outlasts totalTimeout, and interrupting it or shutting down only stops the wait", () =>
    Effect.gen(function* () {
      const { session, sent, shutdown } = yield* withTasks(form, { totalTimeout: 5000, drainTimeout: 5000 })
      const task = yield* session.startTask("work", {}, { timeout: 1000 })
      const [first, second] = [yield* Effect.forkChild(task.result), yield* Effect.forkChild(task.result)]
      yield* seconds(10)
      assert.deepStrictEqual([first.pollUnsafe(), yield* task.status], [undefined, "working"])
      yield* Effect.andThen(Fiber.interrupt(first), shutdown)
      const errors = [yield* failureOf(second), yield* Effect.flip(task.result), yield* Effect.flip(task.cancel)]
      assert.deepStrictEqual(
        errors.map(({ _tag }) => _tag),
        Array(3).fill("OutcomeUnknown")
      )
      assert.lengthOf(sent("tasks/cancel"), 0)
    })
  )

  it.effect("a wait that runs out of time says so, and leaves the task running", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withTasks(form)
      const waiting = yield* Effect.tap(Effect.forkChild(session.task("t1", { timeout: 2000 }).result), seconds(3))
      const { _tag, reason, message } = yield* failureOf(waiting)
      assert.deepStrictEqual([_tag, reason, sent("tasks/cancel")], ["OutcomeUnknown", "timeout", []])
      assert.include(message, "has not stopped the task")
    })
  )

  it.effect("result gives up once the server has not answered for totalTimeout", () =>
    Effect.gen(function* () {
      const { session, onPoll } = yield* withTasks(form, { totalTimeout: 5000 })
      onPoll(({ response }) => response.send(502))
      const waiting = yield* Effect.tap(Effect.forkChild(session.task("t1").result), seconds(10))
      assert.strictEqual((yield* failureOf(waiting))._tag, "OutcomeUnknown")
    })
  )

  it.effect("each poll carries the provider's latest token and the call's headers, and messages become progress", () =>
    Effect.gen(function* () {
      let token = "first"
      const heard: Array<unknown> = []
      const { call, state, sent } = yield* withTasks(form, { headers: () => ({ authorization: token }) })
      state.task.statusMessage = "one"
      yield* call({ headers: { "x-own": "1" }, onProgress: (progress) => heard.push(progress) })
      yield* seconds(1)
      ;[token, state.task.statusMessage] = ["second", "two"]
      yield* seconds(1)
      assert.include(sent("tasks/get").at(-1)?.headers, { authorization: "second", "x-own": "1" })
      assert.deepStrictEqual(heard, [
        { progress: 1, message: "one" },
        { progress: 2, message: "two" }
      ])
    })
  )

  it.effect("the result is decoded with the schema of startTask, or of task", () =>
    Effect.gen(function* () {
      const { session, state } = yield* withTasks(form)
      state.task = { status: "completed", result: { content: [], structuredContent: { n: "7" } } }
      const schema = Schema.Struct({ n: Schema.FiniteFromString })
      for (const task of [yield* session.startTask("work", {}, { schema }), session.task("t1", { schema })]) {
        assert.deepStrictEqual([(yield* task.result).structuredContent.n, yield* task.status], [7, "completed"])
      }
    })
  )

  it.effect("bad arguments are refused before anything is sent", () =>
    Effect.gen(function* () {
      const { session, seen } = yield* withTasks(form)
      const calls = [session.startTask(""), session.task("").result, session.task("t1", { timout: 1 } as never).cancel]
      for (const call of calls)
        assert.include(yield* Effect.flip<unknown, object, never>(call), { reason: "arguments" })
      assert.lengthOf(seen, 0)
    })
  )
})

describe("in the legacy form", () => {
  const forgetFirst = ({ sessionId, response }: Seen) => sessionId === "session-1" && response.send(404)

  it.effect("result waits on while every poll says that somebody's input is required", () =>
    Effect.gen(function* () {
      const { session, state, complete } = yield* withTasks("legacy", { requestTimeout: 2000, totalTimeout: 10_000 })
      state.task = { status: "input_required" }
      state.intercept = ({ method }) => method === "tasks/result" && undefined
      const waiting = yield* Effect.tap(Effect.forkChild(session.task("t1").result), settle)
      yield* seconds(20)
      state.intercept = () => false
      yield* Effect.andThen(complete, seconds(5))
      assert.deepStrictEqual(yield* Fiber.join(waiting), DONE)
    })
  )

  it.effect("polling goes on in a fresh session after a loss, where capacity has room for only one", () =>
    Effect.gen(function* () {
      const { call, state, complete, sent } = yield* withTasks("legacy", { capacity: 1 })
      const calling = yield* call()
      state.intercept = forgetFirst
      yield* Effect.andThen(complete, seconds(5))
      assert.deepStrictEqual([yield* Fiber.join(calling), sent("tools/call").length], [DONE, 1])
      assert.strictEqual(sent("tasks/result")[0]?.sessionId, "session-2")
    })
  )

  it.effect("the loss of a lease's session is not taken for a call that did not run, nor repeated by a workflow", () =>
    Effect.gen(function* () {
      const { pool, state, sent } = yield* withTasks("legacy")
      const work = Effect.flatMap(pool.lease(), (lease) => lease.callTool("work"))
      const calling = yield* Effect.tap(Effect.forkChild(Retry.workflow(work)), settle)
      state.intercept = forgetFirst
      yield* seconds(10)
      assert.deepStrictEqual([(yield* failureOf(calling))._tag, sent("tools/call").length], ["OutcomeUnknown", 1])
    })
  )

  it.effect("callTool asks for a task only where one is required, and lists again after a change", () =>
    Effect.gen(function* () {
      const { session, state, complete, sent } = yield* withTasks("legacy")
      state.taskSupport = "optional"
      yield* Effect.andThen(
        complete,
        Effect.all([session.callTool("work"), session.callTool("work")], { concurrency: 2 })
      )
      state.taskSupport = "required"
      sent("GET")[0]?.response.sendEvent({ method: "notifications/tools/list_changed" })
      yield* Effect.andThen(settle, session.callTool("work"))
      assert.deepStrictEqual(
        sent("tools/call").map(({ params }) => params.task),
        [undefined, undefined, {}]
      )
      assert.lengthOf(sent("tools/list"), 2)
    })
  )

  it.effect("a notification of its status ends the pause between two polls", () =>
    Effect.gen(function* () {
      const { call, complete, sent } = yield* withTasks("legacy")
      const calling = yield* Effect.tap(call(), complete)
      sent("GET")[0]?.response.sendEvent({ method: "notifications/tasks/status", params: { taskId: "t1" } })
      assert.deepStrictEqual(yield* Fiber.join(calling), DONE)
    })
  )

  it.effect("a server without tasks is not listed for them, and startTask sends it no call", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(() => false)
      yield* session.callTool("work")
      assert.strictEqual((yield* Effect.flip(session.startTask("work")))._tag, "RequestError")
      assert.deepStrictEqual([sent("tools/list").length, sent("tools/call").length], [0, 1])
    })
  )
})

describe("in the extension", () => {
  const asking = { status: "input_required", inputRequests: { sure: QUESTION } }

  it.effect.each<[string, (seen: Seen) => unknown]>([
    ["404", ({ response }) => response.send(404)],
    ["page with status 200", ({ response }) => response.send(200, "<p>Back soon", { "content-type": "text/html" })]
  ])("a gateway's %s in answer to a few polls neither fails the call nor cancels its task", ([, answer]) =>
    Effect.gen(function* () {
      const { call, onPoll, complete, sent } = yield* withTasks("modern")
      const calling = yield* call()
      let polls = 0
      onPoll((seen) => polls++ < 3 && answer(seen))
      yield* Effect.andThen(complete, seconds(8))
      assert.deepStrictEqual([yield* Fiber.join(calling), sent("tasks/cancel")], [DONE, []])
    })
  )

  it.effect("a question is put to its handler once, however long that takes and though an update is cut", () =>
    Effect.gen(function* () {
      const { call, state, sent } = yield* withTasks("modern")
      const answered = Deferred.makeUnsafe<{ action: "decline" }>()
      let asked = 0
      state.task = asking
      state.intercept = ({ method, response }) =>
        method === "tasks/update" && sent(method).length === 1 && response.cut()
      yield* call({
        handlers: {
          elicitation: () =>
            Effect.andThen(
              Effect.sync(() => asked++),
              Deferred.await(answered)
            )
        }
      })
      yield* Effect.andThen(seconds(5), Deferred.succeed(answered, { action: "decline" }))
      yield* seconds(1)
      const updates = sent("tasks/update").map(({ params }) => params.inputResponses)
      assert.deepStrictEqual([asked, updates], [1, Array(2).fill({ sure: { action: "decline" } })])
    })
  )

  it.effect("a handler is interrupted when its question is withdrawn", () =>
    Effect.gen(function* () {
      const { call, state } = yield* withTasks("modern")
      const stopped = Deferred.makeUnsafe<void>()
      state.task = asking
      yield* call({
        handlers: { elicitation: () => Effect.onInterrupt(Effect.never, () => Deferred.succeed(stopped, undefined)) }
      })
      state.task = { status: "working" }
      yield* seconds(1)
      assert.isTrue(Deferred.isDoneUnsafe(stopped))
    })
  )

  it.effect.each([
    ["has no handler", QUESTION],
    ["has an object for its method", { method: { toString: 1 } }]
  ])("a question that %s ends the call, and its task", ([, sure]) =>
    Effect.gen(function* () {
      const { call, state, sent } = yield* withTasks("modern")
      state.task = { ...asking, inputRequests: { sure } }
      const error = yield* Effect.tap(failureOf(yield* call()), settle)
      assert.deepStrictEqual([error._tag, sent("tasks/cancel").length], ["OutcomeUnknown", 1])
    })
  )

  it.effect("startTask gives a task that has ended if the server answers at once, and request declares nothing", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withTasks("modern")
      const task = yield* session.startTask("plain")
      assert.deepStrictEqual([yield* task.status, textOf(yield* task.result)], ["completed", "done"])
      yield* session.request("tools/call", { name: "plain" })
      const declared = sent("tools/call").map(
        ({ params }) => params._meta["io.modelcontextprotocol/clientCapabilities"]
      )
      assert.deepStrictEqual(declared, [{ extensions: { [EXTENSION]: {} } }, {}])
    })
  )
})
