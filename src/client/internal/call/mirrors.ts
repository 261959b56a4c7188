/** Over HTTP in revision 2026-07-28, a tool may want some of its arguments mirrored in headers. Its listing says which. */
import type { Tool } from "@modelcontextprotocol/client"
import type { Warn } from "../../../core/internal/warnings.ts"
import { type Mirror, mirrorsOf } from "../../../protocol/modern.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Connection } from "../connection/connection.ts"
import { noteListing } from "./knownTools.ts"

/** Learns from a listing, and gives its tools without those whose declarations are invalid. */
export const learnMirrors = (connection: Connection, tools: Array<Tool>, warn: Warn): Array<Tool> => {
  const byTool = new Map<string, ReadonlyArray<Mirror>>()
  connection.useMirrors(byTool)
  noteListing(connection, tools)
  return tools.filter((tool) => {
    const mirrors = mirrorsOf(tool.inputSchema)
    if (mirrors?.length) byTool.set(tool.name, mirrors)
    if (mirrors) return true
    const hidden = JSON.stringify(excerpt(tool.name, 80))
    warn("mirrors", `${connection.poolName}: the tool ${hidden} is hidden: its x-mcp-header is invalid.`)
    return false
  })
}
