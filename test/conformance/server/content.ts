/** The pieces that the fixture's answers are made of. */
import { crc32, deflateSync } from "node:zlib"
import type { CallToolResult, ServerContext } from "@modelcontextprotocol/server"

/** Registers a tool that takes no arguments. */
export type AddTool = (name: string, run: (context: ServerContext) => unknown) => void

const uint32 = (value: number, order: "BE" | "LE"): Buffer => {
  const bytes = Buffer.alloc(4)
  bytes[`writeUInt32${order}`](value)
  return bytes
}

const pngChunk = (type: string, data: Buffer): Buffer => {
  const body = Buffer.concat([Buffer.from(type), data])
  return Buffer.concat([uint32(data.length, "BE"), body, uint32(crc32(body), "BE")])
}

const riffChunk = (type: string, ...parts: Array<Buffer>): Buffer => {
  const data = Buffer.concat(parts)
  return Buffer.concat([Buffer.from(type), uint32(data.length, "LE"), data])
}

/** One red pixel. */
const png = Buffer.concat([
  Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
  pngChunk("IHDR", Buffer.from([0, 0, 0, 1, 0, 0, 0, 1, 8, 2, 0, 0, 0])),
  pngChunk("IDAT", deflateSync(Buffer.from([0, 255, 0, 0]))),
  pngChunk("IEND", Buffer.alloc(0))
])

/** Two samples of silence: mono, 8 kHz, 8 bits. */
const wav = riffChunk(
  "RIFF",
  Buffer.from("WAVE"),
  riffChunk("fmt ", Buffer.from([1, 0, 1, 0]), uint32(8000, "LE"), uint32(8000, "LE"), Buffer.from([1, 0, 8, 0])),
  riffChunk("data", Buffer.from([128, 128]))
)

export const image = { type: "image", mimeType: "image/png", data: png.toString("base64") } as const

export const audio = { type: "audio", mimeType: "audio/wav", data: wav.toString("base64") } as const

export const text = (text: string) => ({ type: "text", text }) as const

export const embedded = (uri: string, mimeType: string, text: string) =>
  ({ type: "resource", resource: { uri, mimeType, text } }) as const

export const say = (words: string): CallToolResult => ({ content: [text(words)] })
