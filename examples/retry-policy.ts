/** Typed retry policies, for single calls and for a workflow. Run: npx tsx examples/retry-policy.ts */
import { Effect, Schedule } from "effect"
import { Endpoint, Retry, SessionPool } from "mcp-sessions"
import { runningEverything } from "./demo/everything.ts"

/** The pool asks it only about failures that are safe to repeat, so no policy can run a tool twice. */
const patient = Schedule.spaced("250 millis").pipe(
  Schedule.setInputType<Retry.Repeatable>(),
  Schedule.while(({ input, attempt }) => attempt <= 40 && input.reason !== "rate-limited")
)

const main = Effect.gen(function* () {
  const server = yield* runningEverything()
  const restart = Effect.promise(() => server.kill().then(server.start))
  const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url), retry: patient })

  /** Two calls that must share a session. The server restarts between them, on the first attempt only. */
  const workflow = (idempotent: boolean) => {
    let attempts = 0
    return Effect.gen(function* () {
      const session = yield* pool.lease({ principal: "alice" })
      console.log(`  attempt ${++attempts}, on session ${(yield* session.info).generation}`)
      yield* session.callTool("echo", { message: "first" }, { idempotent })
      if (attempts === 1) yield* restart
      yield* session.callTool("get-sum", { a: 1, b: 2 })
      console.log("  done")
    }).pipe(Retry.workflow)
  }

  console.log("The first call is safe to repeat, so the workflow starts again:")
  yield* workflow(true)

  console.log("The first call is not safe to repeat, so the loss is reported:")
  yield* workflow(false).pipe(
    Effect.catchTag("SessionTerminated", ({ completedCalls }) =>
      Effect.sync(() => console.log(`  SessionTerminated, after ${completedCalls} completed call`))
    )
  )
})

await Effect.runPromise(Effect.scoped(main))
