import { Data } from "effect"

/** Both count from 1. */
export interface Position {
  readonly line: number
  readonly column: number
}

/**
 * Why a file or one of its entries cannot be used. `text` may name members and variables, but never quotes a value:
 * values are often secrets, and the text ends up in logs.
 */
export class Problem extends Data.TaggedError("Problem")<{
  readonly text: string
  readonly at?: Position | undefined
  readonly missing?: boolean
  /** The setting that turns the entry off, if that is all that is wrong with it. */
  readonly offBy?: string
}> {}

export const problem = (text: string, at?: Position): Problem => new Problem({ text, at })

export const describe = ({ text, at }: Problem): string => (at ? `line ${at.line}, column ${at.column}: ${text}` : text)

export const positionAt = (text: string, offset: number): Position => {
  let line = 1
  let start = 0
  for (const { index, 0: lineBreak } of text.slice(0, offset).matchAll(/\r\n?|\n/g)) {
    line++
    start = index + lineBreak.length
  }
  return { line, column: offset - start + 1 }
}

/** A key, fit for a message. One that is not a plain word may be a whole `Name: secret` typed in the wrong place. */
export const shown = (key: string): string => (/^[\w.-]{1,64}$/.test(key) ? key : "…")
