import { Effect, Logger, Schedule } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"

export const textOf = (result: { content: ReadonlyArray<any> }): string =>
  result.content.map(({ text }) => text ?? "").join("")

export const times = <A, E, R>(count: number, run: (n: number) => Effect.Effect<A, E, R>) =>
  Effect.all(
    Array.from({ length: count }, (_, n) => run(n)),
    { concurrency: "unbounded" }
  )

/** Outlasts a slow process start on a loaded machine. */
export const patient = Schedule.spaced(100).pipe(Schedule.upTo({ duration: "60 seconds" }))

export const never = Schedule.recurs(0)

/** Lets every fiber that can run do so, without moving the clock. */
export const settle = Effect.repeat(Effect.yieldNow, { times: 30 })

export const advance = (duration: Parameters<typeof TestClock.adjust>[0]) =>
  settle.pipe(Effect.andThen(TestClock.adjust(duration)), Effect.andThen(settle))

/** Polls on the real clock. */
export const until = (condition: () => boolean | Promise<boolean>) =>
  Effect.promise(async () => {
    for (let waited = 0; !(await condition()); waited += 10) {
      if (waited > 30_000) throw new Error(`Still false: ${condition}`)
      await new Promise((resolve) => setTimeout(resolve, 10))
    }
  })

export const captureLogs = () => {
  const lines: Array<string> = []
  return { lines, layer: Logger.layer([Logger.make(({ message }) => void lines.push([message].flat().join(" ")))]) }
}

const tools: Record<string, FakeServer.Tool> = {
  echo: ({ args }) => String(args.text),
  whoami: ({ sessionId }) => sessionId,
  token: ({ headers }) => headers.authorization ?? "",
  count: ({ state }) => String(state.set("n", Number(state.get("n") ?? 0) + 1).get("n")),
  sleep: ({ args, sessionId }) => Effect.as(Effect.sleep(Number(args.seconds) * 1000), sessionId),
  fail: () => Effect.fail("Session not found")
}

/** A fake server, a pool on it, and what a test asks of them most. */
export const withFake = Effect.fnUntraced(function* (
  options: Partial<SessionPool.Options<any>> = {},
  server: FakeServer.Options = {}
) {
  const fake = yield* FakeServer.make({ ...server, tools: { ...tools, ...server.tools } })
  const logs = captureLogs()
  const another = (more: Partial<SessionPool.Options<any>> = {}) =>
    Effect.provide(SessionPool.make({ endpoint: fake.endpoint, ...options, ...more }), logs.layer)
  const pool = yield* another()
  const sent = (method: string) => Effect.map(fake.requests, (all) => all.filter((each) => each.method === method))
  return {
    fake,
    pool,
    another,
    sent,
    logs: logs.lines,
    count: (method: string) => Effect.map(sent(method), (all) => all.length),
    runs: Effect.map(fake.requests, (all) => all.filter(({ ran }) => ran).length),
    states: Effect.map(fake.sessions, (all) => all.map(({ state }) => state))
  }
})
