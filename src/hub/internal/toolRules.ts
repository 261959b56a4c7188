/** Applies an entry's `allow`, `deny` and `idempotent` to the calls of its server. */
import { Effect, Predicate } from "effect"
import type { Run } from "../../client/internal/call/model.ts"
import type { Calls } from "../../client/internal/session/methods.ts"
import type { Params } from "../../protocol/messages.ts"
import { mergedName, type Names, splitName } from "./names.ts"
import { mapRaw } from "./rawResults.ts"
import { unknownName } from "./refusals.ts"
import type { Server } from "./server.ts"

export interface ToolRules extends Pick<Server, "allow" | "deny" | "idempotent"> {
  /** Set for rules that hold for many servers, in which a `*` may stand for the server in a merged name. */
  readonly namesAnyServer?: boolean
}

type RuledServer = Names & ToolRules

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

/** A pattern may also be of the merged name, which is the one that people see in a list. */
const isAmong = (server: RuledServer, patterns: ReadonlyArray<string>, name: string): boolean =>
  patterns.some((pattern) => {
    const [prefix] = splitName(pattern) ?? []
    const mayBeMerged = server.namesAnyServer ? prefix !== undefined : prefix === server.prefix
    return matches(pattern, name) || (mayBeMerged && matches(pattern, mergedName(server, name)))
  })

export const isAllowed = (server: RuledServer, name: unknown): name is string =>
  Predicate.isString(name) &&
  (!server.allow || isAmong(server, server.allow, name)) &&
  !isAmong(server, server.deny, name)

const asIdempotent = (options: unknown = {}): unknown =>
  Predicate.isObject(options) ? { ...options, idempotent: options.idempotent ?? true } : options

export const withToolRules = (hubName: string, server: RuledServer, calls: Calls): Calls => {
  if (!server.allow && server.deny.length + server.idempotent.length === 0) return calls
  const allowed = (tools: ReadonlyArray<unknown>): Array<unknown> =>
    tools.filter((tool) => Predicate.isObject(tool) && isAllowed(server, tool.name))

  const run: (...call: Parameters<Run>) => ReturnType<Run> = (operation, options) => {
    const { kind, method, params } = operation
    // It goes by the method and not the kind, so that `request` and `notify` are no way round.
    if (method === "tools/call") {
      const name = params?.name
      if (!isAllowed(server, name)) return Effect.fail(unknownName(hubName, "tool", name, server))
      return calls.run(operation, isAmong(server, server.idempotent, name) ? asIdempotent(options) : options)
    }
    if (method !== "tools/list" || kind === "notify") return calls.run(operation, options)
    if (kind === "list") return Effect.map(calls.run<Array<Params>>(operation, options), allowed)
    return mapRaw(hubName, options, (plain) =>
      Effect.map(calls.run<Params>(operation, plain), (page) => ({
        ...page,
        tools: Array.isArray(page.tools) ? allowed(page.tools) : []
      }))
    )
  }

  return { ...calls, run: run as Run }
}
