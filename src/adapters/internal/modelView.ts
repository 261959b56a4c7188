/** How a tool's result looks to a language model. */
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client"
import * as Prompt from "effect/ai/Prompt"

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
