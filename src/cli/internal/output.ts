/** What the command writes for people. It all goes to stderr, since a proxy's stdout carries the protocol. */
import { Cause, Logger } from "effect"
import { inCommandsWords } from "../../proxy/failures.ts"

/** How long the last output may take to leave, if its reader is slow. */
const FLUSH_TIMEOUT = 2000

/** A peer's text must not forge a line, or steer the terminal. */
export const oneLine = (text: string): string =>
  text.replace(/\s*[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]+\s*/gu, " ").trim()

export const logger: Logger.Logger<unknown, void> = Logger.make(({ date, logLevel, message, cause }) => {
  const parts = [...[message].flat(), ...(cause.reasons.length > 0 ? [Cause.pretty(cause)] : [])]
  process.stderr.write(`${date.toISOString()} ${logLevel.toLowerCase()} ${oneLine(inCommandsWords(parts.join(" ")))}\n`)
})

/** A write to a pipe may still be waiting when the program ends. */
export const exit = async (code: number): Promise<never> => {
  setTimeout(() => process.exit(code), FLUSH_TIMEOUT)
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))))
  return process.exit(code)
}

// A reader that has gone, such as `head`, is no reason to die before the children have been stopped.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {})
