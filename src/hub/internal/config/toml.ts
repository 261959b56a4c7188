import { Effect } from "effect"
import { MAX_DEPTH } from "./limits.ts"
import { positionAt, problem } from "./problem.ts"

const TOO_DEEP = `the data is nested more than ${MAX_DEPTH} levels deep`

/** The parser's `maxDepth` counts brackets and braces, but not the parts of a dotted key. */
const DEEP_KEY = new RegExp(`^[ \\t[]*(?:[\\w"'-]+[ \\t]*\\.[ \\t]*){${MAX_DEPTH}}`, "m")

/** The parser's message is one line that quotes nothing, followed by an excerpt of the file, which is cut off here. */
const causeOf = (message: string): string => {
  const cause = message.replace(/^Invalid TOML document: |\n.*/gs, "")
  if (cause.includes("excessively nested")) return TOO_DEEP
  if (cause.includes("end-of-line")) return `${cause} (LF or CRLF)`
  return cause.includes("escape") ? `${cause}; put a path with backslashes in single quotes` : cause
}

export const parseToml = Effect.fnUntraced(function* (text: string) {
  const deepKey = text.search(DEEP_KEY)
  if (deepKey >= 0) return yield* problem(TOO_DEEP, positionAt(text, deepKey))
  const { parse, TomlError } = yield* Effect.promise(() => import("smol-toml"))
  const root = yield* Effect.try({
    try: () => parse(text, { maxDepth: MAX_DEPTH, integersAsBigInt: "asNeeded" }),
    catch: (error) =>
      error instanceof TomlError
        ? problem(causeOf(error.message), { line: error.line, column: error.column })
        : problem("this is not TOML")
  })
  return Object.keys(root).length > 0 ? root : undefined
})
