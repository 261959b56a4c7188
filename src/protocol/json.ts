/**
 * The JSON of messages. A JavaScript number cannot hold every JSON number, such as an id of 64 bits. A process that only
 * passes messages on can keep such a number as marked text, which is a number again when the message is written.
 */
import { randomUUID } from "node:crypto"
import { Result } from "effect"

/**
 * The prefix of marked text is random, so that no string of a peer's passes for a number. Absent until
 * `keepNumbersExact`.
 */
let mark: { readonly prefix: string; readonly pattern: RegExp } | undefined

/**
 * Turns marking on. It holds for the whole process, since the parts of a proxy hand each other what they have parsed.
 */
export const keepNumbersExact = (): void => {
  const prefix = `${randomUUID()}#`
  mark ??= { prefix, pattern: new RegExp(`"${prefix}([-+.\\deE]+)"`, "g") }
}

/** A number is exact with up to 15 digits, and an exponent of up to 2. */
const MAY_BE_INEXACT = /[:,[]\s*-?(?:[\d.]{16}|[\d.]+[eE][-+]?\d{3})/
const NUMBER = /-?\d[-+.\deE]*/g

/** An integer beyond 2^53 counts even if it would be written as it came, since the protocol's schemas refuse it as an id. */
const isInexact = (text: string): boolean => {
  const number = Number(text)
  return MAY_BE_INEXACT.test(`:${text}`) && (String(number) !== text || Math.abs(number) > Number.MAX_SAFE_INTEGER)
}

/** The index after the string that starts at `start`. A regular expression would overflow its stack on a long one. */
const endOfString = (json: string, start: number): number => {
  for (let end = json.indexOf('"', start + 1); ; end = json.indexOf('"', end + 1)) {
    let backslashes = 0
    while (json[end - backslashes - 1] === "\\") backslashes++
    if (backslashes % 2 === 0) return end + 1
  }
}

/** `json` must be valid. */
const markInexact = (json: string, prefix: string): string => {
  const markIn = (outsideStrings: string): string =>
    outsideStrings.replace(NUMBER, (number) => (isInexact(number) ? `"${prefix}${number}"` : number))
  let marked = ""
  let from = 0
  for (let start = json.indexOf('"'); start >= 0; start = json.indexOf('"', from)) {
    const end = endOfString(json, start)
    marked += markIn(json.slice(from, start)) + json.slice(start, end)
    from = end
  }
  return marked + markIn(json.slice(from))
}

export const parseJson = (json: string): unknown => {
  const value: unknown = JSON.parse(json)
  return mark && MAY_BE_INEXACT.test(json) ? JSON.parse(markInexact(json, mark.prefix)) : value
}

/** The text of a string, or of the number that it stands for. */
export const withoutMark = (text: string): string =>
  mark && text.startsWith(mark.prefix) ? text.slice(mark.prefix.length) : text

/** Infinite for a value that cannot be written, such as one that `JSON.parse` has taken but is nested too deeply. */
export const jsonLength = (value: object): number =>
  Result.getOrElse(
    Result.try(() => JSON.stringify(value).length),
    () => Infinity
  )

export const stringifyJson = (value: object): string => {
  const json = JSON.stringify(value)
  return mark && json.includes(mark.prefix) ? json.replace(mark.pattern, "$1") : json
}
