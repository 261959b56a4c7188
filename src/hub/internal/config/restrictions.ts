/** The settings outside the entries that turn servers or tools off. One that cannot be read fails the whole file. */
import { Effect } from "effect"
import { isAbsent, isTable, membersOf, mustBe, Repeated, readFlag, readList, readPairs, type Table } from "./data.ts"
import { MAX_RULE_WORK } from "./limits.ts"
import { Problem, problem, shown } from "./problem.ts"
import { hasTarget } from "./target.ts"
import { afterPrefix, listsFromRules, type Rule, restrict, type ToolLists } from "./toolRules.ts"

/** Gives what the file allows of the server with this name, or fails if the server is turned off. */
type Restrictions = (name: string) => Effect.Effect<ToolLists, Problem>

const serverLists = [
  { path: "mcp.allowed", allows: true },
  { path: "allowMCPServers", allows: true },
  { path: "mcp.excluded", allows: false },
  { path: "excludeMCPServers", allows: false },
  { path: "disabledMcpjsonServers", allows: false },
  { path: "disabledMcpServers", allows: false }
]

/** Reads opencode's `tools`, a map of patterns to booleans. Gemini keeps other settings there, which are passed over. */
const readToolFlags = Effect.fnUntraced(function* (tools: unknown) {
  const rules: Array<Rule> = []
  for (const [pattern, value] of Array.isArray(tools) ? [] : yield* readPairs("tools", tools)) {
    const flag = readFlag(`tools.${shown(pattern)}`, value)
    const mustBeFlag = value instanceof Repeated || /[*?_]/.test(pattern)
    const allowed = yield* mustBeFlag ? flag : Effect.orElseSucceed(flag, () => undefined)
    if (allowed !== undefined) rules.push({ pattern, allowed })
  }
  return rules
})

/** opencode's `permission`. Asking for approval is the application's job, so `ask` allows. */
const readPermissions = Effect.fnUntraced(function* (permission: unknown) {
  const rules: Array<Rule> = []
  const pairs = yield* readPairs("permission", typeof permission === "string" ? { "*": permission } : permission)
  for (const [pattern, value] of pairs) {
    // An object has an action for each form of the tool's input, which a list of names cannot tell apart.
    const actions = isTable(value) ? Object.values(value) : [value]
    if (!actions.every((action) => action === "allow" || action === "ask" || action === "deny")) {
      return yield* mustBe(`permission.${shown(pattern)}`, "allow, ask or deny", value)
    }
    rules.push({ pattern, allowed: !actions.includes("deny") })
  }
  return rules
})

const totalLength = (texts: ReadonlyArray<string>): number => texts.reduce((sum, text) => sum + text.length + 1, 0)

export const readRestrictions = Effect.fnUntraced(function* (root: Table, names: ReadonlyArray<string>) {
  const members = membersOf(root)
  const setting = (path: string): unknown => {
    const [outer = path, inner] = path.split(".")
    if (inner === undefined || members(outer) instanceof Repeated) return members(outer)
    return membersOf(members(outer))(inner) ?? members(path)
  }
  // A server may have the name of a setting, in a file whose map is the top level or `mcp`.
  const unlessServer = (path: string): unknown =>
    isTable(setting(path)) && names.includes(path.replace("mcp.", "")) && hasTarget(membersOf(setting(path)))
      ? undefined
      : setting(path)
  const list = (path: string) => readList(path, unlessServer(path))

  const lists = yield* Effect.forEach(
    serverLists.filter(({ path }) => !isAbsent(unlessServer(path))),
    ({ path, allows }) => Effect.map(list(path), (listed) => ({ path, allows, listed: new Set(listed) }))
  )
  const flags = yield* readToolFlags(unlessServer("tools"))
  const permissions = yield* readPermissions(unlessServer("permission"))
  const gemini = [...(yield* list("excludeTools")), ...(yield* list("tools.exclude"))]
  const claude = (yield* list("permissions.deny")).filter((rule) => rule.startsWith("mcp__"))

  const patterns = [...[...flags, ...permissions].map(({ pattern }) => pattern), ...gemini, ...claude]
  if (totalLength(patterns) * totalLength(names) > MAX_RULE_WORK) {
    return yield* problem("there are too many rules about tools for this many servers; move them into the entries")
  }

  const restrictions: Restrictions = Effect.fnUntraced(function* (name) {
    for (const { path, allows, listed } of lists) {
      if (listed.has(name) === allows) continue
      return yield* new Problem({ text: `the server is ${allows ? "not in" : "in"} ${path}`, offBy: path })
    }
    const plain = name.replace(/[^\w-]/g, "_")
    const deny = [
      ...gemini.flatMap((rule) => (rule.includes("__") ? afterPrefix(rule, `${name}__`) : [rule])),
      ...claude.flatMap((rule) => (rule === `mcp__${plain}` ? ["*"] : afterPrefix(rule, `mcp__${plain}__`)))
    ]
    const opencode = restrict(listsFromRules(flags, `${plain}_`), listsFromRules(permissions, `${plain}_`))
    return restrict(opencode, { allow: undefined, deny })
  })
  return restrictions
})
