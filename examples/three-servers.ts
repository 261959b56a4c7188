/** Three servers, one on each transport, composed as layers in one service. Run: npx tsx examples/three-servers.ts */
import { Context, Effect, Layer, Schema } from "effect"
import { Endpoint, type SessionError, SessionPool } from "mcp-sessions"
import { everythingPath, runningEverything } from "./demo/everything.ts"

class Weather extends Context.Service<Weather, SessionPool.Service>()("example/Weather") {}
class Calculator extends Context.Service<Calculator, SessionPool.Service>()("example/Calculator") {}
class Writer extends Context.Service<Writer, SessionPool.Service>()("example/Writer") {}

const Forecast = Schema.Struct({ temperature: Schema.Finite, conditions: Schema.String })

class Assistant extends Context.Service<
  Assistant,
  { readonly brief: (user: string) => Effect.Effect<string, SessionError> }
>()("example/Assistant") {
  static readonly layer = Layer.effect(
    Assistant,
    Effect.gen(function* () {
      const [weather, calculator, writer] = yield* Effect.all([Weather, Calculator, Writer])
      const brief = Effect.fn("Assistant.brief")(function* (principal: string) {
        const { structuredContent: forecast } = yield* weather
          .session({ principal })
          .callTool("get-structured-content", { location: "Chicago" }, { schema: Forecast })
        const sum = yield* calculator.session({ principal }).callTool("get-sum", { a: forecast.temperature, b: 273 })
        const note = yield* writer.session({ principal }).callTool("echo", { message: forecast.conditions })
        const texts = [...sum.content, ...note.content].flatMap((block) => (block.type === "text" ? [block.text] : []))
        return `${principal}: ${texts.join(" ")}`
      })
      return { brief }
    })
  )
}

const pools = (weatherUrl: string, calculatorUrl: string) =>
  Layer.mergeAll(
    Layer.effect(Weather, SessionPool.make({ endpoint: Endpoint.http(weatherUrl), capacity: 500 })),
    Layer.effect(Calculator, SessionPool.make({ endpoint: Endpoint.sse(calculatorUrl) })),
    Layer.effect(Writer, SessionPool.make({ endpoint: Endpoint.stdio(process.execPath, [everythingPath, "stdio"]) }))
  )

const briefings = Effect.gen(function* () {
  const { brief } = yield* Assistant
  for (const line of yield* Effect.forEach(["alice", "bob"], brief, { concurrency: 2 })) console.log(line)
})

const main = Effect.gen(function* () {
  const weather = yield* runningEverything("streamableHttp")
  const calculator = yield* runningEverything("sse")
  // When this ends, every session is ended and every child process is gone.
  yield* Effect.provide(briefings, Layer.provide(Assistant.layer, pools(weather.url, calculator.url)))
})

await Effect.runPromise(Effect.scoped(main))
