/** What a fake's tools require is in the type of `FakeServer.make`. `types.test.ts` type-checks this file. */
import { Effect, type Scope } from "effect"
import { FakeServer } from "mcp-sessions/testing"
import { Audit, Files, needs } from "./services.ts"

export const inPlace = FakeServer.make({
  authorize: ({ headers }) => "authorization" in headers,
  tools: {
    plain: () => "a",
    where: () => Files.useSync(({ uri }) => ({ content: [{ type: "text", text: uri }] })),
    allowed: ({ args }) => Audit.useSync(({ allows }) => `${allows(String(args.text))}`)
  }
})
needs<Files | Audit | Scope.Scope>()(inPlace, true)

const where: FakeServer.Tool<Files> = () => Files.useSync(({ uri }) => uri)
const options: FakeServer.Options<Files> = { tools: { where } }
needs<Files | Scope.Scope>()(FakeServer.make(options), true)

// @ts-expect-error Files is not provided.
export const unprovided: Effect.Effect<unknown, unknown> = Effect.scoped(FakeServer.make({ tools: { where } }))
// @ts-expect-error `Tool` would hide the requirement.
export const hidden: FakeServer.Tool = where
// @ts-expect-error No such option.
void FakeServer.make({ tools: { where }, authorise: () => true })
// @ts-expect-error A tool gives a string or a result.
void FakeServer.make({ tools: { wrong: () => Effect.as(Files, 1) } })
