import { Effect } from "effect"
import { MAX_DEPTH } from "./limits.ts"
import { problem } from "./problem.ts"

/** The parser's message is one line that quotes nothing, followed by an excerpt of the file, which is cut off here. */
const causeOf = (message: string): string => {
  const cause = message.replace(/^Invalid TOML document: |\n.*/gs, "")
  if (cause.includes("excessively nested")) return `the data is nested more than ${MAX_DEPTH} levels deep`
  if (cause.includes("end-of-line")) return `${cause} (LF or CRLF)`
  return cause.includes("escape") ? `${cause}; put a path with backslashes in single quotes` : cause
}

export const parseToml = Effect.fnUntraced(function* (text: string) {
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
