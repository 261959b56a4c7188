/** Loading a driver, and reading the URL that it is given. */
import { Effect, Option, Predicate, Redacted } from "effect"
import { InvalidConfig } from "../../core/Errors.ts"
import type * as Opt from "../../core/internal/options.ts"
import { explain } from "./durable.ts"

/** Drivers are optional peers, so each is imported only when its store is built. */
export const load = <Module>(
  store: string,
  packages: string,
  importer: () => Promise<Module>
): Effect.Effect<Module, InvalidConfig> =>
  Effect.tryPromise({
    try: importer,
    catch: (error) => {
      const absent = Predicate.hasProperty(error, "code") && error.code === "ERR_MODULE_NOT_FOUND"
      const problem = absent ? "is not installed" : `could not be loaded (${explain(error)})`
      const message = `SessionStore: the ${store} driver ${problem}. Run: npm install ${packages}`
      return new InvalidConfig({ reason: "missing", option: "store", message })
    }
  })

export interface Address {
  readonly url: URL
  readonly username: string
  readonly password: string
  /** Every spelling of the password. */
  readonly secrets: ReadonlyArray<string>
}

const parse = Option.liftThrowable((text: string): Address => {
  const url = new URL(text)
  const password = decodeURIComponent(url.password)
  const secrets = [url.password, password, ...url.searchParams.getAll("password")].filter((secret) => secret !== "")
  return { url, username: decodeURIComponent(url.username), password, secrets }
})

/** A password with a bare `/`, `?` or `#` would be taken for a host, port or path, which errors do print. */
const isUnambiguous = ({ pathname, search, hash }: URL): boolean => !`${pathname}${search}${hash}`.includes("@")

/** An option that is a URL, as text or redacted. */
export const address = (shape: string, accepts: (url: URL) => boolean): Opt.Field<Address> => ({
  expected: `a URL such as ${shape}, with any special character in its user or password percent-encoded`,
  read: (input) =>
    Option.some(Redacted.isRedacted(input) ? Redacted.value(input) : input).pipe(
      Option.filter(Predicate.isString),
      Option.flatMap(parse),
      Option.filter(({ url }) => isUnambiguous(url) && accepts(url))
    )
})
