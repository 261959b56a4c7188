import { CREDENTIALS, type HeaderMap } from "./headers.ts"

/** Shorter values, such as `1` or `true`, would blank out ordinary words. */
const MIN_LENGTH = 4

/** Blanks out each secret, also where it was JSON-escaped or percent-encoded. */
export const mask = (text: string, secrets: Iterable<string | undefined>): string => {
  const forms = [...secrets].flatMap((secret) =>
    secret === undefined || secret.length < MIN_LENGTH
      ? []
      : [secret, JSON.stringify(secret).slice(1, -1), new URLSearchParams({ "": secret }).toString().slice(1)]
  )
  return forms.sort((a, b) => b.length - a.length).reduce((masked, form) => masked.replaceAll(form, "***"), text)
}

/** What a server might quote back: whole values, the token after a scheme, and single cookies. */
export const secretsOf = (headers: HeaderMap): Array<string> =>
  Object.entries(headers)
    .filter(([name]) => CREDENTIALS.has(name) || !/^(accept|content-|user-agent|mcp-)/.test(name))
    .flatMap(([name, value]) =>
      name === "cookie"
        ? value.split(";").map((pair) => pair.slice(pair.indexOf("=") + 1).trim())
        : [value, value.slice(value.indexOf(" ") + 1)]
    )

/** A server's text, made fit for one line of a message. */
export const excerpt = (text: string, length = 300): string => {
  const line = text
    .slice(0, length * 4)
    .replace(/[\p{Cc}\s]+/gu, " ")
    .trim()
  return line.length > length ? `${line.slice(0, length)}…` : line
}
