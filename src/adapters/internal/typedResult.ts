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

export const conversationIdOf = ({ _meta }: CallToolResult): string | undefined => {
  const id = _meta?.[CONVERSATION_KEY]
  return Predicate.isString(id) ? id : undefined
}

const structuredReadings = (result: CallToolResult, form: ResultForm): Readings => {
  const { structuredContent: whole } = result
  if (!Predicate.isObject(whole)) return [whole]
  const { conversationId: _, ...rest } = whole
  const own = conversationIdOf(result) === undefined ? whole : rest
  const isWrapper = form === "wrapped" && Object.keys(own).length === 1 && "result" in own
  return [...(isWrapper ? [own.result] : []), own, ...(own === whole ? [] : [whole])]
}

export const successReadings = (result: CallToolResult, form: ResultForm): Readings => {
  if (form === "absent") return [null]
  if (result.structuredContent !== undefined) return structuredReadings(result, form)
  const text = textOf(result)
  if (form === "object") return [...parsed(text), text]
  const isAllText = result.content.every(({ type }) => type === "text")
  return isAllText ? [text, ...parsed(text), result.content] : [result.content, text, ...parsed(text)]
}

/** Plain text is never read as a declared failure: a schema of strings would take every error of the server for one. */
export const failureReadings = (result: CallToolResult): Readings => {
  const { _meta = {}, structuredContent } = result
  if (FAILURE_KEY in _meta) return [_meta[FAILURE_KEY]]
  const classified = _meta[ERROR_KIND_KEY]
  if (Predicate.isObject(classified)) return classified.kind === "failure" ? parsed(textOf(result)) : []
  return structuredContent === undefined ? parsed(textOf(result)).filter(Predicate.isObject) : [structuredContent]
}
