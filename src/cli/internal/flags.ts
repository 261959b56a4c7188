/** The kinds of flag that the commands have. */
import { isIPv6 } from "node:net"
import { Duration, Option } from "effect"
import { Flag } from "effect/cli"

export interface Address {
  readonly host: string
  readonly port: number
}

export const optional = <A>(flag: Flag.Flag<A>, metavar: string, description: string): Flag.Flag<A | undefined> =>
  flag.pipe(
    Flag.withMetavar(metavar),
    Flag.withDescription(description),
    Flag.optional,
    Flag.map(Option.getOrUndefined)
  )

export const repeated = (name: string, metavar: string, description: string): Flag.Flag<ReadonlyArray<string>> =>
  Flag.String(name).pipe(Flag.withMetavar(metavar), Flag.withDescription(description), Flag.atLeast(0))

export const toggle = (name: string, description: string): Flag.Flag<boolean> =>
  Flag.Boolean(name).pipe(Flag.withDescription(description), Flag.withDefault(false))

const parsed = <A>(name: string, expected: string, parse: (text: string) => A | undefined): Flag.Flag<A> =>
  Flag.filterMap(
    Flag.String(name),
    (text) => Option.fromUndefinedOr(parse(text)),
    () => expected
  )

const UNITS: Readonly<Record<string, string>> = { ms: "millis", s: "seconds", m: "minutes", h: "hours", d: "days" }

/** A bare number is refused, but for 0: the library means milliseconds by it, and most commands seconds. */
const millisIn = (text: string): number | undefined => {
  const spelt = text.replace(/^([\d.]+)(ms|[smhd])$/, (_, amount, unit) => `${amount} ${UNITS[unit]}`)
  const read = text === "0" ? Option.some(Duration.zero) : Duration.fromInput(spelt as Duration.Input)
  return Option.getOrUndefined(Option.map(read, Duration.toMillis))
}

/** In milliseconds. */
export const duration = (name: string, least: 0 | 1 = 1): Flag.Flag<number> =>
  parsed(name, `a duration${least > 0 ? " above zero" : ""}, such as 90s, 15m or "2 hours"`, (text) => {
    const millis = millisIn(text)
    return millis !== undefined && millis >= least ? millis : undefined
  })

export const count = (name: string): Flag.Flag<number> =>
  parsed(name, "a whole number, 1 or more", (text) => (/^[1-9]\d{0,8}$/.test(text) ? Number(text) : undefined))

export const address = (name: string): Flag.Flag<Address> =>
  parsed(name, "a port from 0 to 65535, or HOST:PORT such as 0.0.0.0:8931 or [::1]:8931", (text) => {
    const [, inBrackets, plain = "127.0.0.1", port] = /^(?:\[(.+)\]:|([\w.-]+):)?(\d{1,5})$/.exec(text) ?? []
    const isValid = Number(port) <= 65_535 && (inBrackets === undefined || isIPv6(inBrackets))
    return isValid ? { host: inBrackets ?? plain, port: Number(port) } : undefined
  })
