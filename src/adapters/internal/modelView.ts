/** How a tool and its result look to a language model. */
import { createHash } from "node:crypto"
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client"
import * as Prompt from "effect/ai/Prompt"

const MAX_NAME_LENGTH = 64

/**
 * MCP allows names that model providers refuse. Those are rewritten, and end in a digest of the original, so that
 * `a.b` and `a_b` stay two tools and neither changes its name when the other comes or goes.
 */
export const modelName = (name: string): string => {
  const sanitized = name.replace(/[^\w-]/g, "_")
  if (sanitized === name && name.length > 0 && name.length <= MAX_NAME_LENGTH) return name
  const digest = createHash("sha256").update(name).digest("hex").slice(0, 8)
  return `${sanitized.slice(0, MAX_NAME_LENGTH - digest.length - 1)}_${digest}`
}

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
