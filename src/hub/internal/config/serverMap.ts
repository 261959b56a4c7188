/** Finds the map of servers among a client's other settings. */
import { Effect } from "effect"
import { isAbsent, isTable, membersOf, Repeated, readPairs, type Table } from "./data.ts"
import { Problem } from "./problem.ts"
import { hasTarget } from "./target.ts"

const places = ["mcpServers", "servers", "mcp.servers", "context_servers", "mcp_servers", "mcp"]

/** JSON's stand-ins for a comment, and `$schema`. */
const isNote = ([key, value]: readonly [string, unknown]): boolean => /^(\/\/|[#_$])/.test(key) && !isTable(value)

/** Gemini keeps these two lists under `mcp`, where opencode keeps its servers. */
const isServerList = ([key, value]: readonly [string, unknown]): boolean =>
  (key === "allowed" || key === "excluded") && Array.isArray(value)

export const findServers = Effect.fnUntraced(function* (root: Table) {
  const members = membersOf(root)
  const candidates = places.map((place) => {
    // VS Code's settings may be nested, or have the dot in the key.
    const nested = place === "mcp.servers" ? membersOf(members("mcp"))("servers") : undefined
    return { place, map: nested ?? members(place) }
  })
  const found = candidates.find(({ map }) => !isAbsent(map)) ?? candidates.find(({ map }) => map === null)
  if (found) return (yield* readPairs(found.place, found.map)).filter((pair) => !isNote(pair) && !isServerList(pair))

  const pairs = (yield* readPairs("the top level", root)).filter((pair) => !isNote(pair))
  if (pairs.every(([, entry]) => entry instanceof Repeated || hasTarget(membersOf(entry)))) return pairs
  const text = `no servers were found: there is none of ${places.join(", ")}, and not every member at the top level has a command or a url`
  return yield* new Problem({ text, missing: true })
})
