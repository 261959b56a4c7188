/** What the types promise holds at run time: a callback gets the services that its call or server was given. */
import { assert, it } from "@effect/vitest"
import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { Files, Screen } from "./services.ts"

it.effect("a fake's tool runs with the services of FakeServer.make, and in a scope that ends with the call", () =>
  Effect.gen(function* () {
    const released: Array<string> = []
    const where = () =>
      Effect.acquireRelease(
        Files.useSync(({ uri }) => uri),
        (uri) => Effect.sync(() => released.push(uri))
      )
    const fake = yield* Effect.provideService(FakeServer.make({ tools: { where } }), Files, { uri: "file:///server" })
    const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
    const { content } = yield* Effect.provideService(pool.session().callTool("where"), Files, { uri: "file:///caller" })
    assert.deepStrictEqual([content, released], [[{ type: "text", text: "file:///server" }], ["file:///server"]])
  })
)

it.effect("a call's onProgress and handlers run with the caller's services, and a handler in a scope of its own", () =>
  Effect.gen(function* () {
    const shown: Array<string> = []
    const show = (text: string) => Effect.sync(() => void shown.push(text))
    const fake = yield* FakeServer.make({
      tools: {
        work: ({ progress, ask }) =>
          Effect.map(Effect.andThen(progress({ progress: 1, message: "half" }), ask("roots/list")), JSON.stringify)
      }
    })
    const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
    const roots = () =>
      Effect.acquireRelease(
        Files.useSync(({ uri }) => ({ roots: [{ uri }] })),
        () => show("released")
      )
    const { content } = yield* pool
      .session()
      .callTool(
        "work",
        {},
        { onProgress: ({ message }) => Screen.use(({ show }) => show(`${message}`)), handlers: { roots } }
      )
      .pipe(Effect.provideService(Screen, { show }), Effect.provideService(Files, { uri: "file:///caller" }))
    assert.deepStrictEqual(content, [{ type: "text", text: '{"roots":[{"uri":"file:///caller"}]}' }])
    assert.sameMembers(shown, ["half", "released"])
  })
)
