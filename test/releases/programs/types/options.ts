/** Ways to give options to a pool and to a `FakeServer`. This file is only type-checked. */
import { Config, type Context, Effect, type Layer, type Scope } from "effect"
import { type Endpoint, type InvalidConfig, type Session, SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { same } from "./same.ts"

interface Vault {
  readonly token: string
}

declare const Vault: Context.Service<Vault, Vault>
declare const endpoint: Endpoint
declare const options: SessionPool.Options
declare const handlers: Session.Handlers<Vault>
declare const untyped: any

type PoolLayer<R = never> = Layer.Layer<SessionPool, InvalidConfig, R>

export const plain: PoolLayer = SessionPool.layer(options)
export const spread: PoolLayer = SessionPool.layer({ ...options, capacity: 1 })
export const partial = (more: Partial<SessionPool.Options>): PoolLayer => SessionPool.layer({ endpoint, ...more })
export const either = (flag: boolean): PoolLayer => SessionPool.layer(flag ? options : { endpoint, name: "a" })
export const explicit: PoolLayer = SessionPool.layer<SessionPool.Options>({ endpoint })
export const needy: PoolLayer<Vault> = SessionPool.layer({ endpoint, handlers })
export const generic = <R>(own: SessionPool.Options<R>) => SessionPool.layer(own)
export const genericHandlers = <H extends Session.Handlers>(own: H) => SessionPool.layer({ endpoint, handlers: own })
export const fromParameters = (own: Parameters<typeof SessionPool.make>[0]) => SessionPool.make(own)
export const fromAnything = SessionPool.layer(untyped)
export const pointFree = Effect.flatMap(Effect.succeed(options), SessionPool.make)
export const configured: Layer.Layer<SessionPool, InvalidConfig | Config.ConfigError, Vault> = SessionPool.layerConfig({
  endpoint,
  capacity: Config.Int("CAPACITY"),
  headers: ({ principal }) => Vault.useSync(({ token }) => ({ authorization: `${principal} ${token}` })),
  handlers: { elicitation: ({ params }) => ({ action: "accept", content: { message: params.message } }) }
})

type Fake = Effect.Effect<FakeServer.FakeServer, InvalidConfig, Scope.Scope>

const greet: FakeServer.Tool = ({ args }) => `Hello, ${args.name}`
const tools: Record<string, FakeServer.Tool> = { greet }

export const fakes: Array<Fake> = [
  FakeServer.make(),
  FakeServer.make({}),
  FakeServer.make(untyped),
  FakeServer.make({ tools, authorize: ({ headers }) => "authorization" in headers }),
  FakeServer.make({ tools: { ...tools, slow: ({ progress }) => Effect.as(progress({ progress: 1 }), "done") } }),
  FakeServer.make({ tools: { rich: () => ({ content: [{ type: "text", text: "a" }] }), anything: () => untyped } })
]
export const fake = (own?: FakeServer.Options): Fake => FakeServer.make(own)
export const fakeOf = <O extends FakeServer.Options>(own: O): Fake => FakeServer.make(own)
export const fakeWith = <T extends Record<string, FakeServer.Tool>>(own: T): Fake => FakeServer.make({ tools: own })
export const run = (input: FakeServer.ToolInput): Effect.Effect<unknown, unknown> => {
  const answer = greet(input)
  return Effect.isEffect(answer) ? answer : Effect.succeed(answer)
}

same<ReturnType<typeof FakeServer.make>, Fake>(true)
same<Parameters<typeof FakeServer.make>[0], FakeServer.Options | undefined>(true)

export const { make: makePool, layer } = SessionPool
export const makeFake = FakeServer.make
