/** Writes a tool's outcome in the format of `protocol/toolFormat.ts`. */
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/server"
import { Predicate } from "effect"
import * as Prompt from "effect/ai/Prompt"
import { CONVERSATION_KEY, ERROR_KIND_KEY, FAILURE_KEY, type ResultForm } from "../../../protocol/toolFormat.ts"
import { errorResult } from "../turn/play.ts"

export type ModelOutput = ReadonlyArray<Prompt.ToolModelOutputPart>

const textOf = (json: unknown): ContentBlock => ({
  type: "text",
  text: Predicate.isString(json) ? json : JSON.stringify(json)
})

const toBlock = (part: Prompt.ToolModelOutputPart): ContentBlock => {
  if (part.type === "text") return textOf(part.text)
  const { data, mediaType: mimeType, fileName } = part
  const text = data instanceof Uint8Array ? Buffer.from(data).toString("base64") : String(data)
  const base64 = text.replace(/^data:[^,]*;base64,/i, "")
  if (base64.length % 4 !== 0 || !/^[A-Za-z\d+/]*={0,2}$/.test(base64)) {
    if (URL.canParse(text)) return { type: "resource_link", uri: text, name: fileName ?? text, mimeType }
    return textOf(Prompt.toolModelOutputToText([part]))
  }
  const type = mimeType.startsWith("image/") ? "image" : mimeType.startsWith("audio/") ? "audio" : undefined
  if (type) return { type, data: base64, mimeType }
  // An embedded resource must have a URI, though nothing can be read from this one. `Buffer` replaces lone surrogates.
  const uri = `attachment:${encodeURIComponent(Buffer.from(fileName ?? "file").toString())}`
  return { type: "resource", resource: { uri, mimeType, blob: base64 } }
}

export const successResult = (form: ResultForm, json: unknown, output: ModelOutput | undefined): CallToolResult => {
  const content = output?.map(toBlock) ?? (form === "absent" ? [] : [textOf(json)])
  if (form === "absent") return { content }
  return { content, structuredContent: form === "object" ? json : { result: json } }
}

/** The failure is in `_meta`, because clients check `structuredContent` against `outputSchema` in an error too. */
export const failureResult = (failure: unknown, json: unknown): CallToolResult => {
  const tag = Predicate.hasProperty(failure, "_tag") && Predicate.isString(failure._tag) && { tag: failure._tag }
  const text = (failure instanceof Error && failure.message) || JSON.stringify(json)
  return { ...errorResult(text), _meta: { [ERROR_KIND_KEY]: { kind: "failure", ...tag }, [FAILURE_KEY]: json } }
}

export const invalidArgumentsResult = (tool: string, problem: string): CallToolResult => ({
  ...errorResult(`Invalid arguments for tool ${tool}, which did not run: ${problem}`),
  _meta: { [ERROR_KIND_KEY]: { kind: "invalidInput" } }
})

export const DEFECT_RESULT: CallToolResult = {
  ...errorResult("The tool failed unexpectedly."),
  _meta: { [ERROR_KIND_KEY]: { kind: "internal" } }
}

/** Some clients show a model only the text, and some only the structured content. So each has the id. */
export const withConversationId = (result: CallToolResult, conversationId: string): CallToolResult => {
  const { content, structuredContent, _meta } = result
  return {
    ...result,
    content: [...content, textOf(`conversationId: ${conversationId}`)],
    ...(Predicate.isObject(structuredContent) && { structuredContent: { ...structuredContent, conversationId } }),
    _meta: { ..._meta, [CONVERSATION_KEY]: conversationId }
  }
}
