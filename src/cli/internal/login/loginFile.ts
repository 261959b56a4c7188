/** One file for each server. Anyone may read it at any time; it is changed only under its lock, and in one step. */
import { createHash, randomUUID } from "node:crypto"
import { chmod, mkdir, readFile, rename, rm, writeFile } from "node:fs/promises"
import { homedir } from "node:os"
import { dirname, join } from "node:path"
import { Effect, Option, Schedule, Schema } from "effect"
import { codeOf, LoginFailure } from "./failure.ts"
import { loginsFolder } from "./folder.ts"
import { REQUEST_SECONDS } from "./request.ts"

const text = Schema.optional(Schema.String)

const Login = Schema.Struct({
  server: Schema.String,
  flags: Schema.Struct({ clientId: text, scope: text, callbackPort: Schema.optional(Schema.Int) }),
  /** Absent once the authorization server has refused a refresh for good. */
  grant: Schema.optional(
    Schema.Struct({
      accessToken: Schema.String,
      refreshToken: text,
      /** Found at login, and never again: a server that names another issuer later must not get the refresh token. */
      authorizationServer: Schema.String,
      metadata: Schema.optional(Schema.Unknown),
      resource: text,
      client: Schema.Struct({ client_id: Schema.String, client_secret: text, token_endpoint_auth_method: text })
    })
  )
})

export type Login = typeof Login.Type
export type Grant = NonNullable<Login["grant"]>

const decode = Schema.decodeUnknownOption(Schema.fromJsonString(Login))

/** A holder renews its lock while it lives. The lock of one that was killed is taken over after this long. */
const STALE_LOCK = 10_000
const LOCK_WAIT = REQUEST_SECONDS * 1000 + STALE_LOCK
const LOCK_POLL = 50

const IN_USE: ReadonlySet<string | undefined> = new Set(["EPERM", "EBUSY"])
const IN_USE_WAIT = 1000

/** What a login belongs to: the URL without its query, which may hold a secret, and so is neither stored nor shown. */
export const serverOf = (url: string | URL): string => {
  const { origin, pathname } = new URL(url)
  return origin + pathname
}

const pathOf = (server: string): string =>
  join(
    loginsFolder(process.platform, process.env, homedir),
    `${createHash("sha256").update(server).digest("hex")}.json`
  )

const failure = (verb: string, server: string, cause: unknown): LoginFailure => {
  const place = cause instanceof Error && "path" in cause ? ` at ${cause.path}` : ""
  const problem = `Cannot ${verb} the login for ${server}: ${codeOf(cause) ?? "failed"}${place}.`
  return new LoginFailure({ message: `${problem} Set XDG_CONFIG_HOME to a folder of your own.` })
}

/** Windows refuses a file for a moment while another process reads or replaces it, so `run` is repeated then. */
const onFile = <A>(verb: string, server: string, run: (path: string) => Promise<A>): Effect.Effect<A, LoginFailure> =>
  Effect.tryPromise({ try: async () => run(pathOf(server)), catch: (cause) => ({ cause }) }).pipe(
    Effect.retry({
      while: ({ cause }) => IN_USE.has(codeOf(cause)),
      schedule: Schedule.spaced(LOCK_POLL),
      times: IN_USE_WAIT / LOCK_POLL
    }),
    Effect.mapError(({ cause }) => failure(verb, server, cause))
  )

const unlessMissing =
  <A>(fallback: A) =>
  (error: unknown): A => {
    if (codeOf(error) === "ENOENT") return fallback
    throw error
  }

/** A damaged file counts as no login, which the next `login` replaces. */
export const readLogin = (server: string): Effect.Effect<Login | undefined, LoginFailure> =>
  onFile("read", server, async (path) => {
    const login = Option.getOrUndefined(decode(await readFile(path, "utf8").catch(unlessMissing(""))))
    return login?.server === server ? login : undefined
  })

export const writeLogin = (login: Login): Effect.Effect<void, LoginFailure> =>
  onFile("save", login.server, async (path) => {
    const draft = `${path}.${randomUUID()}.tmp`
    try {
      await writeFile(draft, `${JSON.stringify(login, null, 2)}\n`, { mode: 0o600, flag: "wx", flush: true })
      await rename(draft, path)
    } finally {
      await rm(draft, { force: true })
    }
  }).pipe(Effect.uninterruptible)

/** Gives whether there was one. */
export const removeLogin = (server: string): Effect.Effect<boolean, LoginFailure> =>
  onFile("remove", server, (path) => rm(path).then(() => true, unlessMissing(false)))

/** Gives the function that releases the lock, or nothing if another holds it. */
const tryLock = (server: string): Effect.Effect<(() => Promise<void>) | undefined, LoginFailure> =>
  onFile("lock", server, async (path) => {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 })
    await chmod(dirname(path), 0o700)
    // Imported here, so that a proxy with a good token never pays for loading it.
    const { default: lockfile } = await import("proper-lockfile")
    // By default, a holder that finds its lock taken over, as after a laptop's sleep, throws from a timer.
    const options = { realpath: false, stale: STALE_LOCK, onCompromised: () => {} }
    return lockfile.lock(path, options).catch((error: unknown) => {
      if (codeOf(error) === "ELOCKED") return undefined
      throw error
    })
  })

/** Runs `change` while no other fiber or process changes the login for `server`. */
export const withLock = <A, E>(server: string, change: Effect.Effect<A, E>): Effect.Effect<A, E | LoginFailure> =>
  Effect.acquireUseRelease(
    tryLock(server),
    (release) => (release ? Effect.asSome(change) : Effect.succeedNone),
    (release) => (release ? Effect.promise(() => release().catch(() => {})) : Effect.void)
  ).pipe(
    Effect.repeat({ until: Option.isSome, schedule: Schedule.spaced(LOCK_POLL), times: LOCK_WAIT / LOCK_POLL }),
    Effect.flatMap((result) =>
      Option.isSome(result)
        ? Effect.succeed(result.value)
        : Effect.fail(new LoginFailure({ message: `Another process keeps the login for ${server} locked. Try again.` }))
    )
  )
