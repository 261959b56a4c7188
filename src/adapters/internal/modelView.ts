/** How a tool's result, or a failed call, looks to a language model. */
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client"
import { Predicate } from "effect"
import * as Prompt from "effect/ai/Prompt"
import type { SessionError } from "../../transport/Failures.ts"

const text = (text: string): Prompt.TextPart => Prompt.textPart({ text })

const file = (mediaType: string, base64: string): Prompt.FilePart =>
  Prompt.filePart({ mediaType, data: Buffer.from(base64, "base64") })

const toPart = (block: ContentBlock): Prompt.ToolModelOutputPart => {
  switch (block.type) {
    case "text":
      return text(block.text)
    case "image":
    case "audio":
      return file(block.mimeType, block.data)
    case "resource": {
      const { resource } = block
      return "text" in resource
        ? text(resource.text)
        : file(resource.mimeType ?? "application/octet-stream", resource.blob)
    }
    case "resource_link": {
      const { uri, name, description, mimeType } = block
      return text(JSON.stringify({ uri, name, description, mimeType }))
    }
  }
}

/**
 * What the model sees of a result. `structuredContent` is included only if there is no text block, because servers
 * usually repeat it as text. `_meta` is never included.
 */
export const modelOutput = ({ content, structuredContent }: CallToolResult): Array<Prompt.ToolModelOutputPart> =>
  structuredContent === undefined || content.some(({ type }) => type === "text")
    ? content.map(toPart)
    : [text(JSON.stringify(structuredContent)), ...content.map(toPart)]

/** What a model may do after a failure, if that failure shows that the tool did not run. No text of the error is used. */
export const adviceIfNotRun = (error: SessionError, args: unknown): string | undefined => {
  switch (error._tag) {
    case "Unavailable":
    case "PoolExhausted":
      return "Its server is busy or cannot be reached. Try again later, or go on without it."
    case "SessionTerminated":
      // A lost lease never heals, and only the program can take a new one.
      return undefined
    case "Unauthorized":
      // Only the program can send its user to the error's `authorizationUrl`.
      return error.reason === "login-required" ? undefined : "Its server refused the credentials. Go on without it."
    case "HookError":
      return "The call could not be prepared. Try again later, or go on without it."
    case "RequestError":
      // A server's refusal shows nothing: the SDK sends "invalid params" after it has run a tool, too.
      // The program's own bad options have the reason `arguments` as well, and a model cannot mend those.
      return error.reason === "arguments" && args !== undefined && !Predicate.isObject(args)
        ? "The call was not valid. Its arguments must be a JSON object."
        : undefined
    default:
      return undefined
  }
}
