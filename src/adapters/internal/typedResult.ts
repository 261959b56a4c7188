/** Finds a tool's value in its result: in the format of `protocol/toolFormat.ts`, or as other servers put it. */
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Predicate, Result } from "effect"
import { CONVERSATION_KEY, ERROR_KIND_KEY, FAILURE_KEY, type ResultForm } from "../../protocol/toolFormat.ts"

/** The ways to read a result, best first. The first that fits the schema is the value. */
type Readings = ReadonlyArray<unknown>

const textOf = ({ content }: CallToolResult): string =>
  content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n")

const parsed = (text: string): Readings =>
  Result.getOrElse(
    Result.try((): Readings => [JSON.parse(text)]),
    () => []
  )

/** An agent names its conversation in `structuredContent` only, which is trusted if the caller says it `isMultiTurn`. */
export const conversationIdOf = (result: CallToolResult, isMultiTurn: boolean): string | undefined => {
  const { _meta, structuredContent: whole } = result
  const id = _meta?.[CONVERSATION_KEY] ?? (isMultiTurn && Predicate.isObject(whole) && whole.conversationId)
  return Predicate.isString(id) ? id : undefined
}

const structuredReadings = (whole: unknown, form: ResultForm, hasId: boolean): Readings => {
  if (!Predicate.isObject(whole)) return [whole]
  const { conversationId: _, ...rest } = whole
  const own = hasId ? rest : whole
  // The wrapper itself is no reading: a lenient schema would take it in place of a value that does not fit.
  if (form === "wrapped" && Object.keys(own).length === 1 && "result" in own) return [own.result]
  return hasId ? [own, whole] : [whole]
}

/** `hasId` says whether `conversationIdOf` found one. */
export const successReadings = (result: CallToolResult, form: ResultForm, hasId: boolean): Readings => {
  const { content, structuredContent } = result
  if (form === "absent") return [null]
  if (structuredContent !== undefined) return structuredReadings(structuredContent, form, hasId)
  const text = textOf(result)
  if (form === "object") return [...parsed(text), text]
  // Python servers send an empty list as no content.
  if (content.length === 0) return [text, content]
  return content.every(({ type }) => type === "text") ? [text, ...parsed(text)] : [content, text, ...parsed(text)]
}

/** Plain text is never read as a declared failure: a schema of strings would take every error of the server for one. */
export const failureReadings = (result: CallToolResult): Readings => {
  const { _meta = {}, structuredContent } = result
  if (FAILURE_KEY in _meta) return [_meta[FAILURE_KEY]]
  const classified = _meta[ERROR_KIND_KEY]
  if (Predicate.isObject(classified)) return classified.kind === "failure" ? parsed(textOf(result)) : []
  return structuredContent === undefined ? parsed(textOf(result)).filter(Predicate.isObject) : [structuredContent]
}
