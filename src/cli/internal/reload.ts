/** Reads a proxy's config file again, and logs what came of it. */
import { isDeepStrictEqual } from "node:util"
import { Effect, Semaphore } from "effect"
import { turnedOffBy } from "../../hub/internal/config/skipped.ts"
import type { Proxy as RunningProxy } from "../../proxy/proxy.ts"
import type { Target } from "../../proxy/settings.ts"

/** An entry that is turned off on purpose is nothing to warn of. */
export const warnOfSkipped = ({ skipped }: Target): Effect.Effect<void> =>
  Effect.forEach(
    skipped.filter((each) => !turnedOffBy.has(each)),
    ({ name, reason }) => Effect.logWarning(`${JSON.stringify(name)} is skipped: ${reason}.`),
    { discard: true }
  )

const describeChanges = ({ servers: before }: Target, { servers: after }: Target): string => {
  const isNew = (name: string): boolean => !Object.hasOwn(before, name)
  const changes = {
    Added: Object.keys(after).filter(isNew),
    Changed: Object.keys(after).filter((name) => !isNew(name) && !isDeepStrictEqual(before[name], after[name])),
    Removed: Object.keys(before).filter((name) => !Object.hasOwn(after, name))
  }
  const sentences = Object.entries(changes).flatMap(([what, names]) =>
    names.length > 0 ? `${what}: ${names.map((name) => JSON.stringify(name)).join(", ")}.` : []
  )
  return sentences.join(" ") || "No server has changed."
}

/** Gives the effect of one reload. Reloads take turns. */
export const configReload = (
  proxy: RunningProxy,
  first: Target,
  read: Effect.Effect<Target, { readonly message: string }>
): Effect.Effect<void> => {
  let current = first
  const reload = Effect.gen(function* () {
    const target = yield* read
    yield* proxy.reload(target)
    yield* warnOfSkipped(target)
    yield* Effect.logInfo(`The config file was read again. ${describeChanges(current, target)}`)
    current = target
  })
  return Semaphore.makeUnsafe(1).withPermit(
    Effect.catch(reload, ({ message }) => Effect.logError(`${message} The servers stay as they were.`))
  )
}
