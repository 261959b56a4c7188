/** Turns one entry, in any client's dialect, into a hub's entry. A failure is the reason to skip it. */
import { Effect } from "effect"
import type { CommandEntry, UrlEntry } from "../../Entry.ts"
import { isAbsent, isTable, type Members, membersOf, mustBe, readFlag, readList, readPairs } from "./data.ts"
import { Problem, problem, shown } from "./problem.ts"
import type { Sources } from "./sources.ts"
import { readTarget } from "./target.ts"
import { restrict, type ToolLists } from "./toolRules.ts"
import type { Expand } from "./variables.ts"

/** Each flag, and the value with which it turns its entry off. */
const offFlags = { disabled: true, enabled: false, isActive: false }

/** Without these settings, a server would be reached with other rights than the user gave it. */
const unsupported = {
  headersHelper: "runs a program to get headers",
  http_headers_helper: "runs a program to get headers",
  sandboxEnabled: "asks for a sandbox"
}

const allowKeys = ["allow", "includeTools", "enabled_tools", "enabledTools", "allowedTools"]
const denyKeys = ["deny", "excludeTools", "disabledTools", "disabled_tools", "blockedTools"]

const refuseIfOff = Effect.fnUntraced(function* (members: Members) {
  for (const [key, off] of Object.entries(offFlags)) {
    if ((yield* readFlag(key, members(key))) !== off) continue
    return yield* new Problem({ text: `the server is turned off by ${key}`, offBy: key })
  }
  for (const [key, meaning] of Object.entries(unsupported)) {
    if (members(key)) return yield* problem(`${key} ${meaning}, which is not supported`)
  }
})

/** An entry's `tools` is a list of the allowed ones (Copilot), or has a flag or settings for each. */
const readToolsMember = Effect.fnUntraced(function* (tools: unknown) {
  if (Array.isArray(tools)) return { allow: yield* readList("tools", tools), deny: [] }
  const deny: Array<string> = []
  for (const [name, value] of yield* readPairs("tools", tools)) {
    const enabled = isTable(value) ? membersOf(value)("enabled") : value
    if ((yield* readFlag(`tools.${shown(name)}`, enabled)) === false) deny.push(name)
  }
  return { allow: undefined, deny }
})

const readToolLists = Effect.fnUntraced(function* (members: Members, expand: Expand) {
  let lists: ToolLists = yield* readToolsMember(members("tools"))
  for (const key of [...allowKeys, ...denyKeys]) {
    if (isAbsent(members(key))) continue
    const names = yield* Effect.forEach(yield* readList(key, members(key)), (name) => expand(key, name.trim()))
    lists = restrict(lists, allowKeys.includes(key) ? { allow: names, deny: [] } : { allow: undefined, deny: names })
  }
  return lists
})

const readSeconds = (members: Members, key: string): Effect.Effect<number | undefined, Problem> => {
  const value = members(key)
  if (isAbsent(value)) return Effect.succeed(undefined)
  const millis = typeof value === "number" || typeof value === "string" ? Math.round(Number(value) * 1000) : 0
  return Number.isSafeInteger(millis) && millis > 0
    ? Effect.succeed(millis)
    : Effect.fail(mustBe(key, "a number of seconds above zero", value))
}

/** `fileLists` is what the settings outside the entry allow of it. */
export const readEntry = Effect.fnUntraced(function* (
  given: unknown,
  fileLists: ToolLists,
  sources: Sources,
  expand: Expand
): Effect.fn.Return<CommandEntry | UrlEntry, Problem> {
  if (!isTable(given)) return yield* mustBe("the entry", "an object with a command or a url", given)
  const members = membersOf(given)
  yield* refuseIfOff(members)
  const target = yield* readTarget(members, sources, expand)
  const { allow, deny } = restrict(yield* readToolLists(members, expand), fileLists)
  const requestTimeout = yield* readSeconds(members, "tool_timeout_sec")
  const openTimeout = yield* readSeconds(members, "startup_timeout_sec")
  const pool = { ...(requestTimeout && { requestTimeout }), ...(openTimeout && { openTimeout }) }
  return {
    ...target,
    ...(allow && { allow }),
    ...(deny.length > 0 && { deny }),
    ...(Object.keys(pool).length > 0 && { pool })
  }
})
