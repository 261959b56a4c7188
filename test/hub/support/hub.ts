import { Effect, Fiber, Stream } from "effect"
import type { Session } from "mcp-sessions"
import { SessionHub } from "mcp-sessions/hub"
import { FakeServer } from "mcp-sessions/testing"
import { captureLogs, settle } from "../../support/pool.ts"

export const ALICE = { principal: "alice" }
export const BOB = { principal: "bob" }

/** A fake whose tool `where` gives its label, and what a test asks of it most. */
export const fakeNamed = Effect.fnUntraced(function* (label: string, tools: Record<string, FakeServer.Tool> = {}) {
  const fake = yield* FakeServer.make({ tools: { where: () => label, ...tools } })
  const sent = (method: string) => Effect.map(fake.requests, (all) => all.filter((each) => each.method === method))
  return {
    ...fake,
    entry: { endpoint: fake.endpoint },
    sent,
    count: (method: string) => Effect.map(sent(method), (all) => all.length),
    states: Effect.map(fake.sessions, (all) => all.map(({ state }) => state))
  }
})

export const hubOf = Effect.fnUntraced(function* (options: SessionHub.Options<any>) {
  const logs = captureLogs()
  return { hub: yield* Effect.provide(SessionHub.make(options), logs.layer), logs: logs.lines }
})

export const namesOf = (items: ReadonlyArray<{ readonly name: string }>) => items.map(({ name }) => name)

/** Fails the test unless the effect ends without the clock moving. */
export const atOnce = Effect.fnUntraced(function* <A, E>(effect: Effect.Effect<A, E>) {
  const fiber = yield* Effect.forkChild(effect)
  for (let round = 0; round < 20 && !fiber.pollUnsafe(); round++) yield* settle
  if (!fiber.pollUnsafe()) throw new Error("It is still waiting.")
  return yield* Fiber.join(fiber)
})

/** Reads the session's notifications in the background. */
export const listenTo = Effect.fnUntraced(function* (session: Session) {
  const heard: Array<string> = []
  const fiber = yield* Effect.forkChild(
    Stream.runForEach(session.notifications, ({ method }) => Effect.sync(() => heard.push(method)))
  )
  yield* settle
  return { heard, fiber }
})

export const TOOLS_CHANGED = "notifications/tools/list_changed"
