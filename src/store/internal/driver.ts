/** Loads a database driver, reads its URL, and reports its errors without the password. */
import { Effect, Option, Predicate, Redacted } from "effect"
import { InvalidConfig } from "../../core/Errors.ts"
import type * as Opt from "../../core/internal/options.ts"

/**
 * The message of a driver error's innermost cause, with `secrets` masked. Report this and never the error itself, whose
 * fields may hold the URL or a record.
 */
export const safeMessage = (error: unknown, secrets: ReadonlyArray<string> = []): string => {
  let inner = error
  for (let depth = 0; depth < 10 && inner instanceof Error; depth++) {
    const cause: unknown = inner instanceof AggregateError ? inner.errors[0] : inner.cause
    if (!(cause instanceof Error)) break
    inner = cause
  }
  const message = Predicate.hasProperty(inner, "message") ? String(inner.message) : String(inner)
  // Redis quotes the arguments of a command that it does not know, and those may hold a record.
  const shortened = message.replace(/, with args beginning with.*|\.$/s, "")
  return secrets.reduce((text, secret) => text.replaceAll(secret, "***"), shortened)
}

/** Drivers are optional peers, so each is imported only when its store is built. */
export const load = <Module>(
  store: string,
  packages: string,
  importer: () => Promise<Module>
): Effect.Effect<Module, InvalidConfig> =>
  Effect.tryPromise({
    try: importer,
    catch: (error) => {
      const isAbsent = Predicate.hasProperty(error, "code") && error.code === "ERR_MODULE_NOT_FOUND"
      const problem = isAbsent ? "is not installed" : `could not be loaded (${safeMessage(error)})`
      const message = `SessionStore: the ${store} driver ${problem}. Run: npm install ${packages}`
      return new InvalidConfig({ reason: "missing", option: "store", message })
    }
  })

export interface Address {
  readonly url: URL
  readonly username: string
  readonly password: string
  /** The password as the URL spells it, decoded, and as a query parameter: all are masked in errors. */
  readonly secrets: ReadonlyArray<string>
}

const parse = Option.liftThrowable((text: string): Address => {
  const url = new URL(text)
  const password = decodeURIComponent(url.password)
  const inQuery = ["password", "sslpassword"].flatMap((name) => url.searchParams.getAll(name))
  const secrets = [url.password, password, ...inQuery].filter((secret) => secret !== "")
  return { url, username: decodeURIComponent(url.username), password, secrets }
})

/**
 * An unencoded `/`, `?` or `#` in a password makes `URL` read parts of it as the host, port or path, which errors print.
 * The sign of that mistake is an `@` after the host.
 */
const hasAtAfterHost = ({ pathname, search, hash }: URL): boolean => `${pathname}${search}${hash}`.includes("@")

/** An option that is a URL, as a string or a `Redacted`. `example` is shown when the URL is refused. */
export const urlOption = (example: string, accepts: (url: URL) => boolean): Opt.Field<Address> => ({
  expected: `a URL such as ${example}, with any special character in its user or password percent-encoded`,
  read: (input) =>
    Option.some(Redacted.isRedacted(input) ? Redacted.value(input) : input).pipe(
      Option.filter(Predicate.isString),
      Option.flatMap(parse),
      Option.filter(({ url }) => !hasAtAfterHost(url) && accepts(url))
    )
})
