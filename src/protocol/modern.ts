/** What revision 2026-07-28 adds to a request: an envelope in `_meta`, and parts of the body mirrored in headers. */
import type { ClientCapabilities, Implementation } from "@modelcontextprotocol/client"
import { Predicate } from "effect"
import { type HeaderMap, TOKEN } from "./headers.ts"
import { withoutMark } from "./json.ts"
import type { Params } from "./messages.ts"
import { CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY } from "./metaKeys.ts"
import { MODERN_REVISION } from "./revisions.ts"

/** An argument that a tool wants in an `Mcp-Param-*` header. */
export interface Mirror {
  readonly header: string
  readonly path: ReadonlyArray<string>
}

/** By the name of the tool. */
export type Mirrors = ReadonlyMap<string, ReadonlyArray<Mirror>>

export const envelope = (clientInfo: Implementation, capabilities: ClientCapabilities): Params => ({
  [PROTOCOL_VERSION_META_KEY]: MODERN_REVISION,
  [CLIENT_INFO_META_KEY]: clientInfo,
  [CLIENT_CAPABILITIES_META_KEY]: capabilities
})

/** `params` without these members of its `_meta`, and without `_meta` if nothing else was in it. */
export const withoutMeta = (params: Params, names: ReadonlyArray<string>): Params => {
  const { _meta } = params
  if (!Predicate.isObject(_meta) || !names.some((name) => name in _meta)) return params
  const kept = Object.entries(_meta).filter(([name]) => !names.includes(name))
  if (kept.length > 0) return { ...params, _meta: Object.fromEntries(kept) }
  const { _meta: _, ...rest } = params
  return rest
}

/** Whether a request follows an `input_required` result, so that its call has begun. */
export const isLaterRound = ({ requestState, inputResponses }: Params = {}): boolean =>
  (requestState ?? inputResponses) !== undefined

const PLAIN = /^[\x21-\x7e]([\t\x20-\x7e]*[\x21-\x7e])?$/

const encode = (text: string): string =>
  PLAIN.test(text) && !(text.startsWith("=?base64?") && text.endsWith("?="))
    ? text
    : `=?base64?${Buffer.from(text).toString("base64")}?=`

const nameOf = (method: string, params: Params | undefined): unknown => {
  if (method === "resources/read") return params?.uri
  if (/^tasks\/(get|update|cancel)$/.test(method)) return params?.taskId
  return method === "tools/call" || method === "prompts/get" || method.startsWith("events/") ? params?.name : undefined
}

export const mirroredHeaders = (
  method: string,
  params: Params | undefined,
  mirrors: Mirrors | undefined
): HeaderMap => {
  const headers: Record<string, string> = { "mcp-method": method }
  const name = nameOf(method, params)
  if (typeof name !== "string") return headers
  headers["mcp-name"] = encode(name)
  for (const { header, path } of (method === "tools/call" && mirrors?.get(name)) || []) {
    const value = path.reduce((node, step) => (Predicate.isObject(node) ? node[step] : undefined), params?.arguments)
    const fits = typeof value === "number" ? Math.abs(value) <= Number.MAX_SAFE_INTEGER : typeof value === "boolean"
    if (fits || typeof value === "string") headers[header] = encode(withoutMark(String(value)))
  }
  return headers
}

const MIRRORABLE: ReadonlySet<unknown> = new Set(["string", "integer", "boolean"])
const DATA_KEYWORDS: ReadonlySet<string> = new Set(["const", "default", "enum", "examples"])

/** The `x-mcp-header` declarations of an input schema, or `undefined` if one is invalid and the tool must be hidden. */
export const mirrorsOf = (schema: unknown): ReadonlyArray<Mirror> | undefined => {
  const mirrors = new Map<string, Mirror>()
  // A node has a path only while it is reached through `properties` alone.
  const work: Array<readonly [node: unknown, path: ReadonlyArray<string> | undefined]> = [[schema, []]]
  for (const [node, path] of work) {
    if (!Predicate.isObjectOrArray(node)) continue
    for (const [keyword, child] of Object.entries(node)) {
      if (keyword === "x-mcp-header") {
        const valid = typeof child === "string" && TOKEN.test(child) && MIRRORABLE.has((node as Params).type)
        const header = `mcp-param-${String(valid && child).toLowerCase()}`
        if (!valid || !path?.length || mirrors.has(header)) return undefined
        mirrors.set(header, { header, path })
      } else if (keyword === "properties" && Predicate.isObject(child)) {
        for (const [name, property] of Object.entries(child))
          work.push([property, path && path.length < 64 ? [...path, name] : undefined])
      } else if (!DATA_KEYWORDS.has(keyword)) {
        work.push([child, undefined])
      }
    }
  }
  return [...mirrors.values()]
}
