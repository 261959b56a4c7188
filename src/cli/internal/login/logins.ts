/** The tokens that `mcp-sessions login` has stored, as a proxy uses them. Nothing here opens a browser. */
import { Clock, Effect, Fiber } from "effect"
import type { LoginFailure } from "./failure.ts"
import { readLogin, serverOf } from "./loginFile.ts"
import { replaceToken } from "./refresh.ts"

interface Logins {
  /** The access token for the server at `url`, if the user has logged in. It is read from disk once a second at most. */
  readonly token: (url: string) => Effect.Effect<string | undefined>
  /**
   * After a 401: gives a token in place of `refused`, which is `undefined` for a request that had none. It is another
   * fiber's or process's if there is one, and is otherwise refreshed under the lock. `token` gives it from then on.
   */
  readonly refresh: (url: string, refused: string | undefined) => Effect.Effect<string, LoginFailure>
}

/** How long another process's login, refresh or logout may go unnoticed. */
const REREAD_AFTER = 1000

/** How long a shutdown waits for a refresh in flight, whose answer may hold the only refresh token that still works. */
const SHUTDOWN_GRACE = 3000

export const makeLogins: Effect.Effect<Logins> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  // Reads and refreshes are shared, so they belong to no caller: one who gives up must not drop the answer.
  const detach = Effect.runForkWith(yield* Effect.context<never>())
  /** By URL, of which there are only those that the operator has configured. */
  const reads = new Map<string, { readonly at: number; readonly token: Effect.Effect<string | undefined> }>()
  const refreshes = new Map<string, Fiber.Fiber<string, LoginFailure>>()

  const token: Logins["token"] = (url) =>
    Effect.suspend(() => {
      const now = clock.currentTimeMillisUnsafe()
      const last = reads.get(url)
      if (last && Math.abs(now - last.at) < REREAD_AFTER) return last.token
      // A file that cannot be read is reported by `refresh`, and so only for a server that needs a login.
      const read = Effect.match(readLogin(serverOf(url)), {
        onSuccess: (login) => login?.grant?.accessToken,
        onFailure: () => undefined
      })
      const token = Fiber.join(detach(read))
      reads.set(url, { at: now, token })
      return token
    })

  const refreshOf = (server: string, refused: string | undefined): Fiber.Fiber<string, LoginFailure> => {
    const key = `${server} ${refused ?? ""}`
    const running = refreshes.get(key)
    if (running) return running
    const started = detach(replaceToken(server, refused))
    refreshes.set(key, started)
    started.addObserver(() => {
      refreshes.delete(key)
      reads.clear()
    })
    return started
  }

  const refresh: Logins["refresh"] = (url, refused) =>
    Effect.suspend(() => {
      const running = refreshOf(serverOf(url), refused)
      const grace = Effect.timeoutOption(Effect.interruptible(Fiber.await(running)), SHUTDOWN_GRACE)
      return Effect.onInterrupt(Fiber.join(running), () => grace)
    })

  return { token, refresh }
})
