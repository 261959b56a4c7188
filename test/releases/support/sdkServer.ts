import { Effect, Exit, Scope } from "effect"
import { onTestFinished } from "vitest"
import { sdkServer } from "../../support/httpServer.ts"

/** A real SDK server for the length of the test. */
export const startSdkServer = () => {
  const scope = Scope.makeUnsafe()
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
  return Effect.runPromise(Scope.provide(sdkServer(), scope))
}
