/** Connects to each server of a target, and lists its tools. */
import type { Implementation, Tool } from "@modelcontextprotocol/client"
import { Console, Effect, Latch, LogLevel, References, type Scope } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { withLoginFailure } from "../../proxy/failures.ts"
import { makeServers } from "../../proxy/servers.ts"
import type { ServerSettings } from "../../proxy/settings.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { type CommandError, failure } from "./failures.ts"
import { oneLine } from "./output.ts"
import { onSignals, STOP_SIGNALS } from "./signals.ts"

export type Finding = { readonly name: string } & (
  | {
      readonly error?: undefined
      readonly server: Implementation | undefined
      readonly revision: string | undefined
      readonly tools: ReadonlyArray<Tool>
    }
  | { readonly error: SessionError }
)

const AT_A_TIME = 16
/** A child has minutes to start, since `npx` or `uvx` may have to download it. After this long, the user is told of the wait. */
const SLOW_START = 15_000

export const NEEDS_STDIO = "A command must serve MCP on stdio. If it serves HTTP, start it yourself and give its URL."

/** Every session has ended when it does, after a signal too. */
export const survey = Effect.fnUntraced(function* (
  settings: ServerSettings
): Effect.fn.Return<ReadonlyArray<Finding>, InvalidConfig | CommandError, Scope.Scope> {
  const stopped = Latch.makeUnsafe()
  yield* onSignals(STOP_SIGNALS, () => stopped.openUnsafe())
  // The findings say all that the pools would warn of, so their logs are left to `--log-level debug`.
  const logs = (yield* LogLevel.isEnabled("Debug")) ? "All" : "Error"
  const hub = yield* Effect.provideService(
    makeServers({ ...settings, failsFast: true }),
    References.MinimumLogLevel,
    logs
  )
  const visit = (name: string): Effect.Effect<Finding> => {
    const session = hub.server(name)
    const entry = settings.target.servers[name]
    const notice = Console.error(`Still waiting for ${oneLine(name)}. ${NEEDS_STDIO}`)
    const opened =
      entry && "command" in entry
        ? Effect.raceFirst(session.info, Effect.andThen(Effect.delay(notice, SLOW_START), Effect.never))
        : session.info
    return Effect.match(Effect.all([opened, session.listTools()]), {
      onSuccess: ([{ server, revision }, tools]) => ({ name, server, revision, tools }),
      onFailure: (error) => ({ name, error: withLoginFailure(error) })
    })
  }
  const findings = Effect.forEach(Object.keys(settings.target.servers), visit, { concurrency: AT_A_TIME })
  return yield* Effect.raceFirst(findings, Effect.andThen(stopped.await, Effect.fail(failure("Stopped by a signal."))))
}, Effect.scoped)
