/** Turns the parsed data of a config into its servers, and the entries that were skipped. */
import { Effect, Result } from "effect"
import type { CommandEntry, UrlEntry } from "../../Entry.ts"
import { isTable } from "./data.ts"
import { readEntry } from "./entry.ts"
import { describe, Problem, problem } from "./problem.ts"
import { readRestrictions } from "./restrictions.ts"
import { findServers } from "./serverMap.ts"
import { type Skipped, turnedOffBy } from "./skipped.ts"
import type { Sources } from "./sources.ts"
import { makeExpand, noExpansion } from "./variables.ts"

const skip = (name: string, cause: Problem): Skipped => {
  const skipped = { name, reason: describe(cause) }
  if (cause.offBy !== undefined) turnedOffBy.set(skipped, cause.offBy)
  return skipped
}

export const readServers = Effect.fnUntraced(function* (root: unknown, sources: Sources, expands: boolean) {
  if (root === undefined) return yield* new Problem({ text: "the config is empty", missing: true })
  if (!isTable(root)) return yield* problem("the top level must be an object, such as { mcpServers: … }")
  const entries = yield* findServers(root)
  const names = entries.map(([name]) => name)
  const restrictions = yield* readRestrictions(root, names)

  const servers: Array<readonly [string, CommandEntry | UrlEntry]> = []
  const skipped: Array<Skipped> = []
  for (const [name, given] of entries) {
    const expand = expands ? makeExpand(sources) : noExpansion
    const entry = yield* Effect.result(
      Effect.flatMap(restrictions(name), (lists) => readEntry(given, lists, sources, expand))
    )
    if (Result.isSuccess(entry)) servers.push([name, entry.success])
    else skipped.push(skip(name, entry.failure))
  }
  // `fromEntries` defines members, so a server called `__proto__` is one like any other.
  return { servers: Object.fromEntries(servers), skipped }
})
