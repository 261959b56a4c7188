/** Applies an entry's `allow`, `deny` and `idempotent` to the calls of its server. */
import { Effect, Predicate } from "effect"
import type { Calls, Run } from "../../client/internal/session/methods.ts"
import type { Params } from "../../protocol/messages.ts"
import { mapRaw } from "./rawResults.ts"
import { unknownName } from "./refusals.ts"
import type { Server } from "./server.ts"

/** Not a regular expression, which could take very long for a user's pattern with many stars. */
const matches = (pattern: string, name: string): boolean => {
  const [first = "", ...middle] = pattern.split("*")
  const last = middle.pop()
  if (last === undefined) return name === first
  let from = first.length
  for (const part of middle) {
    const at = name.indexOf(part, from)
    if (at < 0) return false
    from = at + part.length
  }
  return name.startsWith(first) && name.endsWith(last) && name.length - last.length >= from
}

const isAmong = (patterns: ReadonlyArray<string>, name: string): boolean =>
  patterns.some((pattern) => matches(pattern, name))

const isAllowed = ({ allow, deny }: Server, name: unknown): name is string =>
  Predicate.isString(name) && (!allow || isAmong(allow, name)) && !isAmong(deny, name)

const asIdempotent = (options: unknown = {}): unknown =>
  Predicate.isObject(options) ? { ...options, idempotent: options.idempotent ?? true } : options

export const withToolRules = (hubName: string, server: Server, calls: Calls): Calls => {
  const allowed = (tools: ReadonlyArray<unknown>): Array<unknown> =>
    tools.filter((tool) => Predicate.isObject(tool) && isAllowed(server, tool.name))

  const run: (...call: Parameters<Run>) => ReturnType<Run> = (operation, options) => {
    const { kind, method, params } = operation
    // It goes by the method and not the kind, so that `request` and `notify` are no way round.
    if (method === "tools/call") {
      const name = params?.name
      if (!isAllowed(server, name)) return Effect.fail(unknownName(hubName, "tool", name, server))
      return calls.run(operation, isAmong(server.idempotent, name) ? asIdempotent(options) : options)
    }
    if (kind === "list") {
      // The items are copied, since the session's cache keeps them.
      return Effect.map(calls.run<Array<Params>>(operation, options), (items) =>
        (method === "tools/list" ? allowed(items) : items).map((item) => ({ ...(item as Params) }))
      )
    }
    if (kind !== "raw" || method !== "tools/list") return calls.run(operation, options)
    return mapRaw(hubName, options, (plain) =>
      Effect.map(calls.run<Params>(operation, plain), (page) => ({
        ...page,
        tools: Array.isArray(page.tools) ? allowed(page.tools) : []
      }))
    )
  }

  return { ...calls, run: run as Run }
}
