import { randomUUID } from "node:crypto"
import { assert, it } from "@effect/vitest"
import { Effect, type Layer, Option, type Scope } from "effect"
import { SessionStore } from "mcp-sessions"

export const HOUR = 3_600_000
const AWKWARD = [
  ...["", " ", "%", "_", "a%", "a_", "ab", "\\", "*", "{", "}", "{a}", "[", "(", "-", "+", "A", "a", "007", "1e3"],
  ...["\0", "a\0b", "'; DROP TABLE x; --", '"', "$1", "?", "\n", "\r\n x", "!", "!0020", "~", "~0000", "\x7f"],
  ...["é", "e\u0301", "\ufeffa", "\uffff", "😀", "\ud83d", "\ude00"]
]

export const ids = (records: ReadonlyArray<SessionStore.Record>) => records.map(({ id }) => id)

/** Each test works in a space of its own. A negative time to live puts a deadline in the past, with no waiting. */
export const inSpace = (store: SessionStore.Service, space: string = randomUUID()) => ({
  store,
  space,
  create: (id: string, timeToLive = HOUR, value = `value of ${id}`) =>
    Effect.map(store.create({ space, id, value, timeToLive }), (version) => ({
      space,
      id,
      version: Option.getOrThrow(version)
    })),
  read: (id: string) => Effect.map(store.read({ space, id }), Option.getOrUndefined),
  claim: (limit = 100, timeToLive = HOUR) => store.claim({ space, limit, timeToLive }),
  list: (prefix = "", limit = 100, after?: string) => Effect.map(store.list({ space, prefix, limit, after }), ids)
})

type Body = (helpers: ReturnType<typeof inSpace>) => Generator<Effect.Effect<any, unknown, Scope.Scope>, void, any>

/** Declares tests that each get a new instance of the store, and a new space in it. */
export const testsOn = (layer: () => Layer.Layer<SessionStore, unknown>) => (name: string, body: Body) =>
  it.live(name, () => SessionStore.use((store) => Effect.gen(() => body(inSpace(store)))).pipe(Effect.provide(layer())))

/** What every `SessionStore` promises. */
export const contract = (layer: () => Layer.Layer<SessionStore, unknown>, durable: boolean): void => {
  const test = testsOn(layer)
  const atOnce = <A, E>(run: (index: number) => Effect.Effect<A, E>) =>
    Effect.all(
      Array.from({ length: 20 }, (_, index) => run(index)),
      { concurrency: "unbounded" }
    )

  test("reads back what was created, and nothing else", function* ({ store, create, read }) {
    const { version } = yield* create("a")
    assert.deepStrictEqual(yield* read("a"), { id: "a", value: "value of a", version, expired: false, claimed: false })
    assert.isUndefined(yield* read("b"))
    assert.strictEqual(store.durable, durable)
  })

  test("creates nothing over a record, even an expired one", function* ({ store, space, create, read }) {
    yield* create("a", 0)
    assert.isTrue(Option.isNone(yield* store.create({ space, id: "a", value: "other", timeToLive: HOUR })))
    assert.deepInclude(yield* read("a"), { value: "value of a", expired: true })
  })

  test("a stamp tells what was created, the witness and the time", function* ({ store, space, create, read }) {
    const stamp = (witness: string) =>
      store.createStamped!({ space, id: "a'", value: "first", timeToLive: HOUR, witness })
    const first = yield* stamp("absent")
    const value = AWKWARD.join("")
    yield* create("~ w", HOUR, value)
    yield* create("empty", HOUR, "")
    const [second, third] = [yield* stamp("~ w"), yield* stamp("empty")]
    assert.deepInclude(yield* read("a'"), { value: "first", version: Option.getOrThrow(first.version), expired: false })
    assert.deepStrictEqual(
      [second.version, first.witness, second.witness, third.witness],
      [Option.none(), Option.none(), Option.some(value), Option.some("")]
    )
    assert.strictEqual(second.epoch, first.epoch)
    assert.closeTo(second.time, Date.now(), 60_000)
    assert.strictEqual(first.mayBeLost === true, !store.lossless)
  })

  if (durable) {
    test("creates one record and extends another, each on its own condition", function* ({ store, space, read }) {
      const other = inSpace(store)
      const key = yield* other.create("b'", 0)
      const both = (id: string, version: string) =>
        store.createAndExtend!({
          create: { space, id, value: "~new", timeToLive: HOUR },
          extend: { ...key, version, timeToLive: HOUR }
        })
      const stale = yield* both("a'", "another version")
      assert.deepInclude(yield* read("a'"), {
        value: "~new",
        version: Option.getOrThrow(stale.version),
        expired: false
      })
      assert.deepStrictEqual([stale.extended, (yield* other.read("b'"))?.expired], [false, true])

      assert.deepStrictEqual(yield* both("a'", key.version), { version: Option.none(), extended: true })
      assert.deepInclude(yield* other.read("b'"), { version: key.version, expired: false })
      const rivals = yield* atOnce(() => both("c", key.version))
      assert.lengthOf(
        rivals.filter(({ version }) => Option.isSome(version)),
        1
      )
      assert.isTrue(rivals.every(({ extended }) => extended))
    })

    test("a wrapper gets no shortcut past its own create", function* ({ store, space }) {
      const create: typeof store.create = (input) => store.create({ ...input, value: "sealed" })
      for (const wrapper of [{ ...store, create }, Object.assign(Object.create(store), { create })]) {
        assert.isUndefined(wrapper.createAndExtend)
        yield* wrapper.create({ space, id: "a", value: "plain", timeToLive: HOUR })
      }
    })
  }

  test("a write replaces the value, the deadline and the version", function* ({ store, create, read }) {
    const key = yield* create("a")
    const version = Option.getOrThrow(yield* store.write({ ...key, value: "new", timeToLive: 0 }))
    assert.notStrictEqual(version, key.version)
    assert.deepStrictEqual(yield* read("a"), { id: "a", value: "new", version, expired: true, claimed: false })
  })

  test("changes nothing for a wrong version or an absent record", function* ({ store, create, read }) {
    const key = yield* create("a", 0)
    const before = yield* read("a")
    for (const wrong of [...AWKWARD.map((version) => ({ ...key, version })), { ...key, id: "b" }]) {
      assert.isTrue(Option.isNone(yield* store.write({ ...wrong, value: "new", timeToLive: HOUR })))
      assert.isFalse(yield* store.extend({ ...wrong, timeToLive: HOUR }))
      assert.isFalse(yield* store.remove(wrong))
    }
    assert.deepStrictEqual([yield* read("a"), yield* read("b")], [before, undefined])
  })

  test("a removed record is gone from reads, lists and claims", function* ({ store, create, read, list, claim }) {
    assert.isTrue(yield* store.remove(yield* create("a", 0)))
    assert.deepStrictEqual([yield* read("a"), yield* list(), yield* claim()], [undefined, [], []])
  })

  test("never repeats a version, though the record is removed and created again", function* ({ store, create }) {
    const first = yield* create("a")
    yield* store.remove(first)
    yield* create("a")
    assert.isFalse(yield* store.remove(first))
  })

  test("extends a deadline, never shortens it, and keeps the version", function* ({ store, create, read, claim }) {
    const key = yield* create("a", 0)
    assert.isTrue(yield* store.extend({ ...key, timeToLive: "1 hour" }))
    assert.isTrue(yield* store.extend({ ...key, timeToLive: 0 }))
    assert.deepInclude(yield* read("a"), { version: key.version, expired: false })
    assert.deepStrictEqual(yield* claim(), [])
  })

  test("a record expires as time passes, and stays", function* ({ create, read }) {
    yield* create("a", 20.5)
    yield* Effect.sleep(30)
    assert.deepInclude(yield* read("a"), { value: "value of a", expired: true })
  })

  test("an infinite time to live never runs out", function* ({ store, create, claim }) {
    yield* create("created", Infinity)
    yield* store.write({ ...(yield* create("written", 0)), value: "", timeToLive: Infinity })
    yield* store.extend({ ...(yield* create("extended", 0)), timeToLive: Infinity })
    yield* create("claimed", 0)
    assert.deepStrictEqual(ids(yield* claim(Infinity, Infinity)), ["claimed"])
    assert.deepStrictEqual(yield* claim(), [])
  })

  test("claims the longest expired first, up to the limit", function* ({ create, claim }) {
    for (const [id, hours] of Object.entries({ a: -1, b: -4, c: 1, d: -2, e: -3 })) yield* create(id, hours * HOUR)
    assert.deepStrictEqual([yield* claim(0), yield* claim(-1)], [[], []])
    assert.sameMembers(ids(yield* claim(2)), ["b", "e"])
    assert.sameMembers(ids(yield* claim(1.5)), ["d"])
    assert.sameMembers(ids(yield* claim()), ["a"])
  })

  test("a claim takes the record from its holder, and marks it for good", function* ({ store, create, read, claim }) {
    const key = yield* create("a", 0)
    const [record] = yield* claim()
    assert.deepInclude(record, { id: "a", value: "value of a", expired: false, claimed: true })
    assert.deepStrictEqual(yield* read("a"), record)
    assert.isFalse(yield* store.extend({ ...key, timeToLive: HOUR }))
    yield* store.write({ ...key, version: record!.version, value: "new", timeToLive: HOUR })
    assert.deepInclude(yield* read("a"), { value: "new", claimed: true })
  })

  test("a claim that has lapsed can be taken over", function* ({ store, space, create, claim }) {
    yield* create("a", 0)
    const [lapsed, ...rest] = yield* claim(10, 0)
    assert.deepStrictEqual(rest, [])
    const [current] = yield* claim()
    assert.isFalse(yield* store.remove({ space, id: "a", version: lapsed!.version }))
    assert.isTrue(yield* store.remove({ space, id: "a", version: current!.version }))
  })

  test("of concurrent creates, writes and removes, one wins", function* ({ store, space, read }) {
    const input = { space, id: "a", timeToLive: HOUR }
    const created = (yield* atOnce((n) => store.create({ ...input, value: `${n}` }))).flatMap(Option.toArray)
    const written = yield* atOnce((n) => store.write({ ...input, version: created[0]!, value: `${n}` }))
    const record = (yield* read("a"))!
    const removed = yield* atOnce(() => store.remove({ ...input, version: record.version }))
    assert.lengthOf(created, 1)
    assert.deepStrictEqual(written.flatMap(Option.toArray), [record.version])
    assert.strictEqual(record.value, `${written.findIndex(Option.isSome)}`)
    assert.lengthOf(removed.filter(Boolean), 1)
  })

  test("concurrent claims share no record", function* ({ create, claim }) {
    const keys = yield* atOnce((n) => create(`${n}`, 0))
    const claimed = [...(yield* atOnce(() => claim(2))).flat(), ...(yield* claim())]
    assert.sameMembers(
      ids(claimed),
      keys.map(({ id }) => id)
    )
  })

  test("lists by prefix, in order and in pages, the expired too", function* ({ create, read, list, store, space }) {
    for (const id of ["b:2", "b", "c", "b:10", "a", "b:1", "b;"]) yield* create(id, id === "b:1" ? 0 : HOUR)
    assert.deepStrictEqual(yield* list("b:", 2), ["b:1", "b:10"])
    assert.deepStrictEqual(yield* list("b:", 2, "b:10"), ["b:2"])
    assert.deepStrictEqual(yield* list("b:", Infinity, "a"), ["b:1", "b:10", "b:2"])
    assert.deepStrictEqual([yield* list("b:", 9, "c"), yield* list("", 0)], [[], []])
    assert.deepStrictEqual(yield* store.list({ space, prefix: "b:1", limit: 1 }), [(yield* read("b:1"))!])
  })

  test("keeps any text as an id, a prefix or a value", function* ({ create, read, list, claim }) {
    for (const text of AWKWARD) yield* create(text, 0, text)
    const sorted = AWKWARD.toSorted()
    for (const text of AWKWARD) {
      assert.deepInclude(yield* read(text), { id: text, value: text })
      assert.deepStrictEqual(
        yield* list(text),
        sorted.filter((id) => id.startsWith(text))
      )
      assert.deepStrictEqual(yield* list("", 100, text), sorted.slice(sorted.indexOf(text) + 1))
    }
    assert.sameMembers(ids(yield* claim()), AWKWARD)
  })

  test("keeps spaces apart, whatever their names", function* ({ store, space }) {
    const spaces = [...AWKWARD.map((text) => space + text), ""].map((name) => inSpace(store, name))
    for (const { create, space } of spaces) yield* create("a", 0, space)
    for (const { list, claim, store, space } of spaces) {
      assert.deepStrictEqual(yield* list(), ["a"])
      const [record, ...others] = yield* claim()
      assert.deepStrictEqual([record!.value, others], [space, []])
      yield* store.remove({ space, ...record! })
    }
  })

  test("takes a record at the size limits, and refuses one beyond them", function* ({ store, read }) {
    const noise = () => String.fromCharCode(...crypto.getRandomValues(new Uint16Array(256)))
    const full = { space: noise(), id: noise(), value: "\0".repeat(2 ** 20), timeToLive: HOUR }
    const version = Option.getOrThrow(yield* store.create(full))
    assert.isTrue(Option.getOrThrow(yield* store.read(full)).value === full.value)
    for (const part of ["space", "id", "value"] as const) {
      const beyond = { ...full, version, [part]: `${full[part]}x` }
      for (const refused of [store.create(beyond), store.write(beyond)]) {
        assert.deepInclude(yield* Effect.flip(refused), { _tag: "StoreError", reason: "limit" })
      }
    }
    assert.isUndefined(yield* read("x".repeat(10_000)))
  })
}
