/**
 * How format 1 escapes text. Databases refuse or mangle some strings (NUL, half a surrogate pair, a leading byte order
 * mark, braces in a Redis key), so those code units are written as a mark and four hexadecimal digits.
 */

const escapeUnit = (mark: string, unit: string): string => mark + unit.charCodeAt(0).toString(16).padStart(4, "0")

const unescapeUnit = (_: string, digits: string): string => String.fromCharCode(Number.parseInt(digits, 16))

/**
 * Gives printable ASCII. The mark `!` sorts before every unescaped character and `~` after, so escaped keys keep their
 * prefixes, and a database's bytewise order of them is JavaScript's order of the originals.
 */
export const escapeKey = (key: string): string =>
  key.replace(/[^"-z]/g, (unit) => escapeUnit(unit < '"' ? "!" : "~", unit))

export const unescapeKey = (key: string): string => key.replace(/[!~]([0-9a-f]{4})/g, unescapeUnit)

export const escapeValue = (value: string): string =>
  value.replace(/[\0~\ufeff\p{Surrogate}]/gu, (unit) => escapeUnit("~", unit))

export const unescapeValue = (value: string): string => value.replace(/~([0-9a-f]{4})/g, unescapeUnit)

/** The escaped keys that start with `prefix` and sort after `after`: from `from`, up to but not including `to`. */
export const keyRange = (
  prefix: string,
  after: string | undefined
): { readonly from: string; readonly to: string } => ({
  from: after !== undefined && after >= prefix ? `${escapeKey(after)}!` : escapeKey(prefix),
  to: `${escapeKey(prefix)}\x7f`
})
