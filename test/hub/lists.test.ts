import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { makeHub } from "../../src/hub/internal/hub.ts"
import { advance, never, settle } from "../support/pool.ts"
import { type Script, scriptedEndpoint } from "../support/scripted.ts"
import { ALICE, atOnce, BOB, fakeNamed, hubOf, listenTo, namesOf, TOOLS_CHANGED } from "./support/hub.ts"

const after = Effect.fnUntraced(function* <A, E>(millis: number, effect: Effect.Effect<A, E>) {
  const fiber = yield* Effect.forkChild(effect)
  yield* advance(millis)
  return yield* atOnce(Fiber.join(fiber))
})

const leftOut = ({ unavailable }: { unavailable: ReadonlyArray<{ server: string }> }) =>
  unavailable.map(({ server }) => server)

describe("a merged list", () => {
  it.effect(
    "of 20 servers waits once for one that is down, hangs or starts slowly, and each joins when it is ready",
    () =>
      Effect.gen(function* () {
        const fakes = yield* Effect.forEach(Array.from({ length: 20 }), (_, n) => fakeNamed(`s${n}`))
        const [down, hanging, slow] = fakes
        yield* down!.down
        yield* hanging!.failNext({ type: "hang", method: "tools/list" })
        yield* slow!.failNext({ type: "delay", method: "initialize", duration: 10_000 })
        const { hub, logs } = yield* hubOf({
          servers: Object.fromEntries(fakes.map(({ entry }, n) => [`s${n}`, entry]))
        })
        const session = hub.session(ALICE)
        const { heard } = yield* listenTo(session)
        expect(yield* after(5000, session.listTools())).toHaveLength(17)
        expect(logs).toContainEqual(expect.stringContaining('a list leaves out ["s0","s1","s2"]'))
        const { unavailable } = yield* atOnce(hub.tools(ALICE))
        expect(unavailable.map(({ error }) => error.reason)).toEqual(["connect", "timeout", "timeout"])
        expect(heard).toEqual([])

        yield* advance(5000)
        expect([heard, leftOut(yield* atOnce(hub.tools(ALICE)))]).toEqual([[TOOLS_CHANGED], ["s0", "s1"]])
        yield* advance(20_000)
        yield* down!.up
        yield* advance(20_000)
        expect([heard.length, leftOut(yield* atOnce(hub.tools(ALICE)))]).toEqual([2, ["s1"]])
        yield* advance(30_000)
        expect([heard.length, leftOut(yield* atOnce(hub.tools(ALICE)))]).toEqual([3, []])
        expect(yield* fakes[5]!.count("tools/list")).toBe(1)
      })
  )

  it.effect("goes on trying a server that is down for as long as a proxy's client listens", () =>
    Effect.gen(function* () {
      const [down, up] = [yield* fakeNamed("down"), yield* fakeNamed("up")]
      yield* down.down
      const told: Array<unknown> = []
      const hub = yield* makeHub(
        { servers: { down: down.entry, up: up.entry }, idleTimeToLive: 1000 },
        {
          isListening: ({ principal }) => principal === "alice",
          onListsChanged: ({ principal }) => told.push(principal)
        }
      )
      for (const user of [ALICE, BOB]) yield* after(5000, hub.tools(user))
      yield* advance(180_000)
      yield* down.up
      yield* advance(20_000)
      expect(told).toEqual(["alice"])
    })
  )

  it.effect("does not wait for other users, or other lists, once a server is known to be down", () =>
    Effect.gen(function* () {
      const [down, up] = [yield* fakeNamed("down"), yield* fakeNamed("up")]
      yield* down.down
      const { hub } = yield* hubOf({ servers: { down: down.entry, up: up.entry } })
      yield* after(5000, hub.tools(ALICE))
      yield* atOnce(hub.session(ALICE).listPrompts())
      expect(leftOut(yield* atOnce(hub.tools(BOB)))).toEqual(["down"])
      yield* advance(60_000)
      yield* down.up
      yield* advance(20_000)
      // One try found it back. The other user's session opens only when it is wanted.
      expect(yield* down.states).toEqual(["open"])
      for (const identity of [ALICE, BOB]) expect(leftOut(yield* atOnce(hub.tools(identity)))).toEqual([])
      expect(yield* hub.health).toMatchObject({ down: { status: "up" } })
    })
  )

  it.effect("still waits for other users if a server hangs for one", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      const { hub } = yield* hubOf({ servers: { files: fake.entry } })
      yield* fake.failNext({ type: "hang", method: "initialize" })
      expect(leftOut(yield* after(5000, hub.tools(ALICE)))).toEqual(["files"])
      yield* fake.failNext({ type: "delay", method: "initialize", duration: 1000 })
      expect(leftOut(yield* after(1000, hub.tools(BOB)))).toEqual([])
    })
  )

  it.effect("stops trying a server that nobody has wanted for idleTimeToLive", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      const { hub } = yield* hubOf({ servers: { files: fake.entry }, idleTimeToLive: "2 minutes" })
      yield* fake.down
      yield* after(5000, hub.tools(ALICE))
      yield* advance("3 minutes")
      yield* fake.up
      yield* advance("3 minutes")
      expect(yield* fake.requests).toEqual([])
    })
  )

  it.effect("fails only if every server does, and takes one back as soon as it answers", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      const { hub } = yield* hubOf({ servers: { files: fake.entry }, retry: never })
      yield* fake.failNext({ type: "status", status: 429, method: "tools/list" })
      expect((yield* Effect.flip(hub.session().listTools()))._tag).toBe("Unavailable")
      expect(namesOf(yield* hub.session().listTools())).toEqual(["files__where"])
      expect(yield* (yield* hubOf({ servers: {} })).hub.session().listTools()).toEqual([])
    })
  )

  it.effect("keeps to a shorter timeout, and is cancelled with its caller", () =>
    Effect.gen(function* () {
      const [slow, up] = [yield* fakeNamed("slow"), yield* fakeNamed("up")]
      const { hub } = yield* hubOf({ servers: { slow: slow.entry, up: up.entry } })
      for (const _ of "ab") yield* slow.failNext({ type: "hang", method: "tools/list" })
      expect(yield* after(100, hub.session(ALICE).listTools({ timeout: 100 }))).toHaveLength(1)
      const listing = yield* Effect.forkChild(hub.tools(BOB))
      yield* advance(100)
      yield* Fiber.interrupt(listing)
      yield* settle
      expect(yield* slow.count("notifications/cancelled")).toBe(1)
    })
  )
})

describe("the cache of lists", () => {
  const withFake = Effect.fnUntraced(function* (options = {}) {
    const fake = yield* fakeNamed("files")
    const { hub } = yield* hubOf({ servers: { files: fake.entry }, idleTimeToLive: "1 day", ...options })
    const listsAfterOneMore = (identity: object = ALICE) =>
      Effect.andThen(after(1000, hub.tools(identity)), fake.count("tools/list"))
    yield* hub.tools(ALICE)
    return { fake, hub, listsAfterOneMore }
  })

  it.effect("keeps a list until its server announces a change, or its session is replaced", () =>
    Effect.gen(function* () {
      const { fake, hub, listsAfterOneMore } = yield* withFake()
      yield* advance("1 hour")
      Object.assign((yield* hub.server("files", ALICE).listTools())[0]!, { name: "changed by a caller" })
      Object.assign((yield* hub.tools(ALICE)).tools[0]!.inputSchema, { type: "changed too" })
      expect((yield* hub.tools(ALICE)).tools).toEqual([{ name: "files__where", inputSchema: { type: "object" } }])
      yield* fake.notify({ method: "notifications/prompts/list_changed" })
      expect(yield* listsAfterOneMore()).toBe(1)
      yield* fake.notify({ method: TOOLS_CHANGED })
      expect([yield* listsAfterOneMore(), yield* listsAfterOneMore()]).toEqual([2, 2])
      yield* hub.close(ALICE)
      expect(yield* listsAfterOneMore()).toBe(3)
    })
  )

  it.effect("drops a list after a gap in the stream of changes", () =>
    Effect.gen(function* () {
      const { fake, listsAfterOneMore } = yield* withFake()
      yield* Effect.andThen(fake.down, fake.up)
      yield* advance(5000)
      expect([yield* listsAfterOneMore(), yield* listsAfterOneMore()]).toEqual([2, 2])
    })
  )

  it.effect("does not keep a list during which a change was announced", () =>
    Effect.gen(function* () {
      const { fake, hub, listsAfterOneMore } = yield* withFake()
      yield* fake.failNext({ type: "delay", method: "tools/list", duration: 1000 })
      yield* Effect.forkChild(hub.tools(BOB))
      yield* advance(500)
      yield* fake.notify({ method: TOOLS_CHANGED })
      yield* advance(500)
      expect(yield* listsAfterOneMore(BOB)).toBe(3)
    })
  )

  it.effect("crosses no identities and no access tokens", () =>
    Effect.gen(function* () {
      let [token, trace] = ["one", 0]
      const headers = () => ({ authorization: `Bearer ${token}`, "x-request-id": String(trace++) })
      const { fake, listsAfterOneMore } = yield* withFake({ headers })
      expect([yield* listsAfterOneMore(), yield* listsAfterOneMore(BOB)]).toEqual([1, 2])
      token = "two"
      expect([yield* listsAfterOneMore(), yield* listsAfterOneMore()]).toEqual([3, 3])
      expect(yield* fake.states).toHaveLength(2)
    })
  )

  const silent =
    (ttlMs: number | undefined, answer = (send: () => void): unknown => send()): Script =>
    ({ method, id, response }) =>
      method === "tools/list" &&
      answer(() => response.answer({ id, result: { tools: [{ name: "a", inputSchema: { type: "object" } }], ttlMs } }))

  it.effect.each([
    [undefined, 60_000],
    [5000, 5000]
  ])("keeps the list of a server that announces nothing, with ttlMs %s, for %i ms", ([ttlMs, kept]) =>
    Effect.gen(function* () {
      const { endpoint, sent } = scriptedEndpoint(silent(ttlMs))
      const { hub } = yield* hubOf({ servers: { quiet: { endpoint } } })
      const counts: Array<number> = []
      for (const pause of [kept! - 1, 1, 0]) {
        yield* hub.tools()
        counts.push(sent("tools/list").length)
        yield* advance(pause)
      }
      expect(counts).toEqual([1, 1, 2])
    })
  )

  it.effect("gives the next caller a late list that may not be kept, since it would otherwise never join", () =>
    Effect.gen(function* () {
      const answers: Array<() => void> = []
      const { endpoint } = scriptedEndpoint(silent(0, (send) => answers.push(send)))
      const { hub } = yield* hubOf({ servers: { slow: { endpoint } } })
      expect((yield* after(6000, hub.tools())).tools).toEqual([])
      answers[0]!()
      yield* settle
      expect(namesOf((yield* atOnce(hub.tools())).tools)).toEqual(["slow__a"])
    })
  )
})
