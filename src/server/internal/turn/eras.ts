import type { CallToolResult } from "@modelcontextprotocol/server"
import { Predicate } from "effect"

/** Structured content that is no object is repeated as text, and before 2026-07-28 it must be wrapped in an object. */
export const forEra = (result: CallToolResult, isModern: boolean): CallToolResult => {
  const { content, structuredContent: value } = result
  if (value === undefined || (Predicate.isObject(value) && !("toJSON" in value))) return result
  const hasText = content.some(({ type }) => type === "text")
  return {
    ...result,
    content: hasText ? content : [...content, { type: "text", text: JSON.stringify(value) }],
    structuredContent: isModern ? value : { result: value }
  }
}
