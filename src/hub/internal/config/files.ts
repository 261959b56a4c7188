/** Reads a text file, without ever waiting on a pipe or reading past a limit. */
import { isUtf8 } from "node:buffer"
import { constants, open } from "node:fs/promises"
import { buffer } from "node:stream/consumers"
import { Effect, Predicate } from "effect"
import { MIB } from "./limits.ts"
import { Problem, positionAt, problem } from "./problem.ts"

const readBytes = async (path: string, limit: number): Promise<Buffer> => {
  // Without O_NONBLOCK, opening a FIFO waits for a writer, and cannot be interrupted.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK)
  try {
    if (!(await file.stat()).isFile()) throw problem("the path is a folder, a pipe or a device, and not a file")
    const bytes = await buffer(file.createReadStream({ end: limit, autoClose: false }))
    if (bytes.length > limit) throw problem(`the file is larger than ${limit / MIB} MiB`)
    return bytes
  } finally {
    await file.close()
  }
}

/** Node's own message is left out because it quotes the path, which may have come from a value. */
const toProblem = (error: unknown): Problem => {
  if (error instanceof Problem) return error
  const code = Predicate.hasProperty(error, "code") ? String(error.code) : "unknown error"
  return code === "ENOENT"
    ? new Problem({ text: "the file does not exist", missing: true })
    : problem(`the file cannot be read (${code})`)
}

export const readText = Effect.fnUntraced(function* (path: string, limit: number) {
  const bytes = yield* Effect.tryPromise({ try: () => readBytes(path, limit), catch: toProblem })
  const text = new TextDecoder().decode(bytes)
  if (isUtf8(bytes)) return text
  return yield* problem("the file is not UTF-8; save it in that encoding", positionAt(text, text.indexOf("\uFFFD")))
})
