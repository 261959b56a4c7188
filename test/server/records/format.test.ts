import { assert, describe, it } from "@effect/vitest"
import { Effect, Result } from "effect"
import fc from "fast-check"
import { Reaper, SessionStore, StoreError } from "mcp-sessions"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { format } from "../../../src/server/internal/records/format.ts"
import fixture from "../fixtures/format-1.json" with { type: "json" }
import { captureLogs } from "../support/app.ts"
import { pass } from "../support/cluster.ts"
import { Wire } from "../support/wire.ts"

const { promise } = Effect

const durable = Effect.map(SessionStore.makeMemory(), (store) => ({ ...store, durable: true }))

const start = (multiTurn: boolean, deleted: Array<unknown>) =>
  SessionHost.make({
    namespace: "fixture",
    principal: () => "alice",
    server: AgentServer.make({
      name: "agent",
      multiTurn,
      run: ({ conversation }) => Effect.succeed(JSON.stringify(conversation))
    }),
    conversations: { delete: (conversation) => Effect.sync(() => deleted.push(conversation)) }
  })

const conversation = (id: string) => ({ id, principal: "alice", data: { folder: "/data/alice" } })

/** Any text at all, any JSON, and real records with one part replaced or cut off. */
const values = fc.oneof(
  fc.string({ unit: "binary" }),
  fc.json(),
  fc
    .tuple(
      fc.constantFrom(...fixture.records.map(({ value }) => value)),
      fc.constantFrom(
        "format",
        "principal",
        "handshake",
        "capabilities",
        "conversation",
        "id",
        "created",
        "data",
        "ended"
      ),
      fc.jsonValue(),
      fc.option(fc.nat(300), { freq: 2 })
    )
    .map(([value, name, other, length]) =>
      JSON.stringify(JSON.parse(value), (key, part) => (key === name ? other : part)).slice(0, length ?? undefined)
    )
)

const deeplyNested = `{"format":1,"handshake":{"a":${"[".repeat(100_000)}${"]".repeat(100_000)}}}`

describe("stored records", () => {
  it.effect("of format 1 can still be served and reaped", () =>
    Effect.gen(function* () {
      const store = yield* SessionStore
      for (const record of fixture.records) yield* store.create({ ...record, timeToLive: "1 second" })
      const deleted: Array<any> = []
      const [plain, multiTurn] = [yield* start(false, deleted), yield* start(true, deleted)]
      const as = (id: string) => new Wire(plain.fetch).with({ "mcp-session-id": id })
      const turn = yield* promise(() => as(fixture.session.id).ask(""))
      assert.deepStrictEqual(JSON.parse(turn.text!), conversation(fixture.session.conversation))
      const next = yield* promise(() =>
        new Wire(multiTurn.fetch).in("modern").ask("", { conversationId: fixture.multiTurn })
      )
      assert.deepStrictEqual(JSON.parse(next.text!), conversation(fixture.multiTurn))
      assert.strictEqual((yield* promise(() => as(fixture.ended).ask(""))).status, 404)
      yield* pass(15)
      yield* plain.drain
      assert.sameDeepMembers(deleted.splice(0), fixture.orphans.map(conversation))
      const reaper = yield* Reaper.make({
        namespace: "fixture",
        delete: (orphan) => Effect.sync(() => deleted.push(orphan))
      })
      yield* reaper.drain
      assert.deepStrictEqual(deleted, [{ id: "upload", data: { size: 3 } }])
    }).pipe(Effect.provideServiceEffect(SessionStore, durable))
  )

  it("decode to a record or a typed failure, whatever their bytes", () => {
    const outcomes = new Set<string>()
    const property = fc.property(values, (value) => {
      const decoded = format.decode(value)
      outcomes.add(Result.isSuccess(decoded) ? "record" : decoded.failure.reason)
      if (Result.isFailure(decoded)) assert.instanceOf(decoded.failure, StoreError)
    })
    fc.assert(property, { seed: 20_260_728, numRuns: 2000, examples: [['{"format":2}'], [deeplyNested]] })
    assert.sameMembers([...outcomes], ["record", "corrupt", "newer-format"])
  })

  it.effect("get a session's client an answer that is never a server error, whatever their bytes", () =>
    Effect.gen(function* () {
      const store = yield* SessionStore
      const { space, id } = fixture.records.find(({ value }) => value.includes(fixture.session.conversation))!
      const statuses = new Set<number>()
      for (const value of [deeplyNested, ...fc.sample(values, { seed: 7, numRuns: 150 })]) {
        yield* store.create({ space, id, value, timeToLive: "1 minute" })
        const served = Effect.flatMap(start(false, []), (host) =>
          promise(() => new Wire(host.fetch).with({ "mcp-session-id": fixture.session.id }).request("ping"))
        )
        statuses.add((yield* Effect.scoped(served)).status)
        for (const record of yield* store.list({ space, prefix: id, limit: 1 }))
          yield* store.remove({ space, ...record })
      }
      assert.includeMembers([200, 404, 503], [...statuses])
      assert.includeMembers([...statuses], [200, 404])
    }).pipe(Effect.provideServiceEffect(SessionStore, durable), Effect.provide(captureLogs().layer))
  )
})
