/** Names what a web page or a word processor left in a config. A parser only sees that something is unexpected. */
import { type Problem, problem } from "./problem.ts"

const hints: ReadonlyArray<readonly [RegExp, string]> = [
  [/^[ \t]*```/, "this line is a Markdown code fence; delete it"],
  [/[\u2018-\u201f]/, "this line has curly quotes, where straight ones may be meant"],
  [/[\u00a0\u2000-\u200f\u202f\u2060\u3000\ufeff]/, "this line has a no-break space or another invisible character"],
  [/\0/, "the file may be UTF-16; save it as UTF-8"]
]

/** Adds to a syntax error what is odd about its line. */
export const withHint = (text: string, error: Problem): Problem => {
  if (!error.at) return error
  const line = text.split(/\r\n?|\n/, error.at.line).at(-1) ?? ""
  const hint = hints.find(([pattern]) => pattern.test(line))?.[1]
  return hint ? problem(`${error.text} (${hint})`, error.at) : error
}
