import { assert, describe, it } from "@effect/vitest"
import { Config, ConfigProvider, Context, Effect, Layer } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { textOf } from "../support/pool.ts"

const endpoint = Endpoint.http("http://127.0.0.1:1/mcp")

describe("options", () => {
  it.effect.each([
    [{}, "endpoint"],
    [{ endpoint: "http://127.0.0.1:1" }, "endpoint"],
    [{ endpoint, capacty: 5 }, "capacty"],
    [{ endpoint, capacity: 0 }, "capacity"],
    [{ endpoint, idleTimeToLive: "10 minuts" }, "idleTimeToLive"],
    [{ endpoint, requestTimeout: Number.NaN }, "requestTimeout"],
    [{ endpoint, onLost: "ignore" }, "onLost"],
    [{ endpoint, handlers: { elicit: () => {} } }, "handlers.elicit"],
    [{ endpoint, env: () => ({}) }, "env"],
    [{ endpoint: Endpoint.stdio("x"), retain: "1 hour" }, "retain"],
    [{ endpoint: Endpoint.http("localhost:3000/mcp?key=s3cret") }, "url"],
    [{ endpoint: Endpoint.http("http://me:s3cret@localhost/mcp") }, "url"],
    [{ endpoint: Endpoint.http("http://localhost", { listn: false } as any) }, "listn"],
    [{ endpoint: Endpoint.http("http://localhost", { headers: { a: "s3cret\nb: c" } }) }, "headers"],
    [{ endpoint: Endpoint.stdio("") }, "command"],
    [{ endpoint: Endpoint.stdio("x", [], { env: { A: 1 } as any }) }, "env"]
  ] as any)("that are wrong fail at construction, by name (case %#)", ([options, option]: any) =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(SessionPool.make(options))
      assert.include(error, { _tag: "InvalidConfig", option })
      assert.include(error.message, `"${option}"`)
      assert.notInclude(error.message, "s3cret")
    })
  )

  it.effect("that are async, against their types, are still awaited", () =>
    Effect.gen(function* () {
      let ready = false
      const later = () => new Promise(setImmediate)
      const fake = yield* FakeServer.make({ tools: { ready: (() => later().then(() => `${ready}`)) as any } })
      const onOpen: any = async () => {
        for (let round = 0; round < 20; round++) await later()
        ready = true
      }
      const pool = yield* SessionPool.make({ endpoint: fake.endpoint, onOpen })
      assert.strictEqual(textOf(yield* pool.session().callTool("ready")), "true")
    })
  )

  it.effect("may come from Config, and callbacks get the layer's services", () =>
    Effect.gen(function* () {
      class Vault extends Context.Service<Vault, string>()("test/Vault") {}
      const fake = yield* FakeServer.make({ tools: { key: ({ headers }) => headers["x-api-key"] } })
      const layer = SessionPool.layerConfig({
        endpoint: fake.endpoint,
        name: Config.String("NAME"),
        headers: () => Effect.map(Effect.service(Vault), (key) => ({ "x-api-key": key }))
      }).pipe(
        Layer.provide([
          Layer.succeed(Vault, "k1"),
          ConfigProvider.layer(ConfigProvider.fromUnknown({ NAME: "billing" }))
        ])
      )
      const session = Context.get(yield* Layer.build(layer), SessionPool).session()
      assert.strictEqual(textOf(yield* session.callTool("key")), "k1")
      assert.match((yield* Effect.flip(session.callTool("nope"))).message, /^billing: /)
    })
  )
})
