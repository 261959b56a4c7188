import { assert, describe, expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Scope } from "effect"
import { TestClock } from "effect/testing"
import { SessionHost } from "mcp-sessions/server"
import { byHeader, gate, makeApp, serve, settle } from "../support/app.ts"
import { Wire } from "../support/wire.ts"

const { promise } = Effect

describe("host.sessions", () => {
  it.effect("follows a session from its factory to the end of a shutdown", () =>
    Effect.gen(function* () {
      const [app, built, scope] = [makeApp(), gate(), yield* Scope.make()]
      const server: SessionHost.Options["server"] = (connection) => built.opened.then(() => app.server(connection))
      const host = yield* Scope.provide(
        SessionHost.make({ server, conversations: app.conversations, principal: byHeader }),
        scope
      )
      const expected = {
        principal: "alice",
        conversation: undefined as string | undefined,
        generation: 1,
        state: "opening",
        calls: 0,
        openedAt: 1000,
        lastUsedAt: 1000
      }
      const shows = (change: Partial<typeof expected>) =>
        Effect.map(Effect.andThen(settle, host.sessions), (sessions) =>
          assert.deepStrictEqual<unknown>(sessions, [Object.assign(expected, change)])
        )

      yield* TestClock.adjust(1000)
      const opening = new Wire(host.fetch).with({ "x-user": "alice" }).open()
      yield* shows({})
      yield* TestClock.adjust(1000)
      built.open()
      const session = yield* promise(() => opening)
      yield* shows({ state: "idle", lastUsedAt: 2000 })
      yield* TestClock.adjust(1000)
      void session.ask("wait")
      yield* promise(() => app.isWaiting)
      yield* shows({ state: "busy", calls: 1, conversation: app.created[0], lastUsedAt: 3000 })
      yield* TestClock.adjust(1000)
      void session.ask("next")
      yield* shows({ calls: 2, lastUsedAt: 4000 })
      const stopping = yield* Effect.forkChild(Scope.close(scope, Exit.void))
      yield* shows({ state: "draining" })
      app.release()
      yield* Fiber.join(stopping)
      assert.deepStrictEqual(yield* host.sessions, [])
    })
  )

  it("lists stateless calls, and an ended session that a handler still holds, oldest first", async () => {
    const { host, wire, app } = await serve()
    const session = await wire.open()
    void session.ask("wait")
    await app.isWaiting
    await session.close()
    void wire.in("modern").ask("wait")
    await expect.poll(host.sessions).toMatchObject([
      { state: "closing", calls: 0 },
      { state: "busy", calls: 1 }
    ])
    expect(JSON.stringify(await host.sessions())).not.toContain(session.sessionId)
    app.release()
    await expect.poll(host.sessions).toEqual([])
  })
})
