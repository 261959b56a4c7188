/** What the command writes. Logs and errors go to stderr, since a proxy's stdout carries the protocol. */
import { Cause, Effect, Logger } from "effect"
import { inCommandsWords } from "../../proxy/failures.ts"
import { type CommandError, failure } from "./failures.ts"
import { releaseClosedTerminals } from "./terminal.ts"

/** How long the last output may take to leave, if its reader is slow. */
const FLUSH_TIMEOUT = 2000

/** A peer's text must not forge a line, or steer the terminal. */
export const oneLine = (text: string): string =>
  text.replace(/\s*[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]+\s*/gu, " ").trim()

export const logger: Logger.Logger<unknown, void> = Logger.make(({ date, logLevel, message, cause }) => {
  const parts = [...[message].flat(), ...(cause.reasons.length > 0 ? [Cause.pretty(cause)] : [])]
  process.stderr.write(`${date.toISOString()} ${logLevel.toLowerCase()} ${oneLine(inCommandsWords(parts.join(" ")))}\n`)
})

/** A command's result, for stdout. It waits for its reader, however slow, since a part would pass for the whole. */
export const print = (text: string): Effect.Effect<void, CommandError> =>
  Effect.callback((resume) => {
    process.stdout.write(text, (error?: NodeJS.ErrnoException | null) => {
      // A reader that has left on purpose gives EPIPE, or on Windows EOF.
      const isLost = error && error.code !== "EPIPE" && error.code !== "EOF"
      resume(isLost ? Effect.fail(failure(`The output could not be written (${error.code}).`)) : Effect.void)
    })
  })

/** A write to a pipe may still be waiting when the program ends. */
export const exit = async (code: number): Promise<never> => {
  setTimeout(() => process.exit(code), FLUSH_TIMEOUT)
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))))
  return process.exit(code)
}

process.once("exit", releaseClosedTerminals)

// A reader that has gone, such as `head`, is no reason to die before the children have been stopped.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {})
