/** The tokens that `mcp-sessions login` has stored, as a proxy uses them. Nothing here opens a browser. */
import { Clock, Effect, Fiber } from "effect"
import type { LoginFailure } from "./failure.ts"
import { readLogin, serverOf } from "./loginFile.ts"
import { replaceToken } from "./refresh.ts"

export { LoginFailure } from "./failure.ts"

export interface Logins {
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

export const makeLogins: Effect.Effect<Logins> = Clock.clockWith((clock) =>
  Effect.sync(() => {
    /** By URL, of which there are only those that the operator has configured. */
    const reads = new Map<string, { readonly at: number; readonly token: Effect.Effect<string | undefined> }>()
    const refreshes = new Map<string, Fiber.Fiber<string, LoginFailure>>()

    const token: Logins["token"] = (url) =>
      Effect.suspend(() => {
        const now = clock.currentTimeMillisUnsafe()
        const last = reads.get(url)
        if (last && Math.abs(now - last.at) < REREAD_AFTER) return last.token
        // A file that cannot be read is reported by `refresh`, and so only for a server that needs a login.
        const reading = readLogin(serverOf(url)).pipe(
          Effect.match({ onSuccess: (login) => login?.grant?.accessToken, onFailure: () => undefined }),
          Effect.runFork
        )
        reads.set(url, { at: now, token: Fiber.join(reading) })
        return Fiber.join(reading)
      })

    const refresh: Logins["refresh"] = Effect.fnUntraced(function* (url, refused) {
      const server = serverOf(url)
      const key = `${server} ${refused ?? ""}`
      // Detached, so that a caller who gives up does not drop the answer.
      const running =
        refreshes.get(key) ??
        (yield* replaceToken(server, refused).pipe(
          Effect.ensuring(
            Effect.sync(() => {
              refreshes.delete(key)
              reads.clear()
            })
          ),
          Effect.forkDetach,
          Effect.tap((fiber) => Effect.sync(() => refreshes.set(key, fiber)))
        ))
      return yield* Effect.onInterrupt(Fiber.join(running), () =>
        Effect.timeoutOption(Effect.interruptible(Fiber.await(running)), SHUTDOWN_GRACE)
      )
    })

    return { token, refresh }
  })
)
