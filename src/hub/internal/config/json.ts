/** JSON with comments and trailing commas. */
import { isDeepStrictEqual } from "node:util"
import { Effect } from "effect"
import type { JSONVisitor, printParseErrorCode } from "jsonc-parser"
import { numberAsTyped, Repeated } from "./data.ts"
import { MAX_DEPTH, MAX_VALUES } from "./limits.ts"
import { type Position, Problem, problem } from "./problem.ts"

const causes: Record<ReturnType<typeof printParseErrorCode>, string> = {
  InvalidSymbol: "this is not JSON; names and text need double quotes, and a comment starts with //",
  InvalidNumberFormat: "this number is malformed",
  PropertyNameExpected: "a name in double quotes is expected",
  ValueExpected: "a value is expected",
  ColonExpected: "a colon is expected",
  CommaExpected: "a comma is missing before this",
  CloseBraceExpected: "a closing } is missing",
  CloseBracketExpected: "a closing ] is missing",
  EndOfFileExpected: "the text goes on after its end; one pair of braces must enclose all of it",
  InvalidCommentToken: "this comment is malformed",
  UnexpectedEndOfComment: "this comment is not closed",
  UnexpectedEndOfString: "this text has no closing quote on its line",
  UnexpectedEndOfNumber: "this number is incomplete",
  InvalidUnicode: "\\u needs four hex digits; write each backslash of a path twice",
  InvalidEscapeCharacter: "this text has an unknown escape; write each backslash of a path twice",
  InvalidCharacter: "this text has a tab or another control character, which must be escaped",
  "<unknown ParseErrorCode>": "this is not JSON"
}

const position = (line: number, character: number): Position => ({ line: line + 1, column: character + 1 })

/** An object or array that has begun and not yet ended, and the key that its next value belongs to. */
interface Open {
  readonly value: Array<unknown> | Record<string, unknown>
  key: string
  keyAt?: Position
}

/** The library's own `parse` goes on after an error, has no limit on depth, and assigns `__proto__`. */
export const parseJsonc = Effect.fnUntraced(function* (text: string) {
  const { visit, printParseErrorCode } = yield* Effect.promise(() => import("jsonc-parser"))
  const document: Array<unknown> = []
  const parents: Array<Open> = []
  let open: Open = { value: document, key: "" }
  let values = 0

  const add = (item: unknown): void => {
    const { value, key, keyAt } = open
    if (++values > MAX_VALUES) throw problem(`the data has more than ${MAX_VALUES} values`, keyAt)
    if (Array.isArray(value)) value.push(item)
    else value[key] = key in value && !isDeepStrictEqual(value[key], item) ? new Repeated(keyAt) : item
  }
  const begin = (value: Open["value"], at: Position): void => {
    if (parents.push(open) > MAX_DEPTH) throw problem(`the data is nested more than ${MAX_DEPTH} levels deep`, at)
    open = { value, key: "" }
  }
  const end = (): void => {
    const { value } = open
    open = parents.pop() ?? open
    add(value)
  }
  const visitor: JSONVisitor = {
    onObjectBegin: (_offset, _length, line, character) => begin(Object.create(null), position(line, character)),
    onArrayBegin: (_offset, _length, line, character) => begin([], position(line, character)),
    onObjectEnd: end,
    onArrayEnd: end,
    onObjectProperty: (key, _offset, _length, line, character) => {
      open.key = key
      open.keyAt = position(line, character)
    },
    onLiteralValue: (value: unknown, offset, length) =>
      add(typeof value === "number" ? numberAsTyped(value, text.slice(offset, offset + length)) : value),
    onError: (code, _offset, _length, line, character) => {
      throw problem(causes[printParseErrorCode(code)], position(line, character))
    }
  }

  try {
    visit(text, visitor, { allowTrailingComma: true, allowEmptyContent: true })
  } catch (error) {
    return yield* error instanceof Problem ? Effect.fail(error) : Effect.die(error)
  }
  return document[0]
})
