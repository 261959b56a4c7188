import { inspect } from "node:util"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Equal, Hash, Redacted } from "effect"
import { Endpoint, LeaseMap } from "mcp-sessions"
import { Agent } from "undici"

const URL_A = "https://a.example/mcp"
const dispatcher = new Agent()

/** Each gives an endpoint that differs from all the others. */
const DISTINCT: ReadonlyArray<() => Endpoint> = [
  () => Endpoint.http(URL_A),
  () => Endpoint.http("https://b.example/mcp"),
  () => Endpoint.http(`${URL_A}?key=1`),
  () => Endpoint.sse(URL_A),
  () => Endpoint.http(URL_A, { listen: false }),
  () => Endpoint.http(URL_A, { protocol: "modern" }),
  () => Endpoint.http(URL_A, { fallback: "sse" }),
  () => Endpoint.http(URL_A, { dispatcher }),
  () => Endpoint.http(URL_A, { headers: { authorization: Redacted.make("one") } }),
  () => Endpoint.http(URL_A, { headers: { authorization: Redacted.make("two") } }),
  () => Endpoint.stdio("node"),
  () => Endpoint.stdio("node", ["a b"]),
  () => Endpoint.stdio("node", ["a", "b"]),
  () => Endpoint.stdio("node", [], { cwd: "/srv" }),
  () => Endpoint.stdio("node", [], { env: { KEY: Redacted.make("one") } }),
  () => Endpoint.stdio("node", [], { env: { KEY: "two" } })
]

describe("an endpoint", () => {
  it("equals another exactly when their transport, address and options do", () => {
    for (const [i, a] of DISTINCT.entries()) {
      assert.strictEqual(Hash.hash(a()), Hash.hash(a()))
      for (const [j, b] of DISTINCT.entries()) assert.strictEqual(Equal.equals(a(), b()), i === j, `${a} and ${b}`)
    }
    assert.isFalse(
      Equal.equals(Endpoint.http(URL_A, { dispatcher }), Endpoint.http(URL_A, { dispatcher: new Agent() }))
    )
  })

  it("is not told apart by the order or case of headers, a spelled-out default, or Redacted", () => {
    const spelled = Endpoint.http(new URL(URL_A), { headers: { B: "2", a: Redacted.make("1") }, listen: true })
    assert.isTrue(Equal.equals(spelled, Endpoint.http(URL_A, { headers: { a: "1", b: "2" } })))
  })

  it("equals no other if its options are refused", () => {
    assert.isFalse(Equal.equals(Endpoint.http("ftp://a"), Endpoint.http("ftp://b")))
  })

  it("shows no secret when it is printed", () => {
    const endpoints = [
      Endpoint.http(`${URL_A}?key=s3cret`, { headers: { authorization: "s3cret" } }),
      Endpoint.stdio("node", ["--key=s3cret"], { env: { KEY: "s3cret" } })
    ]
    assert.notInclude(JSON.stringify(endpoints) + inspect(endpoints, { depth: 9, showHidden: true }), "s3cret")
  })

  it.effect("is a key of its own in a LeaseMap", () =>
    Effect.gen(function* () {
      let opened = 0
      const map = yield* LeaseMap.make({ open: (_: { key: Endpoint }) => Effect.sync(() => opened++) })
      for (const _ of [1, 2]) {
        for (const [index, make] of DISTINCT.entries())
          assert.strictEqual((yield* map.use(make(), Effect.succeed)).value, index)
      }
    })
  )
})
