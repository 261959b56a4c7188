/** The command `mcp-sessions`. */
import { Cause, Effect, Exit, Predicate } from "effect"
import { Command } from "effect/cli"
import { PROXY_INFO } from "../proxy/introductions.ts"
import { check } from "./internal/commands/check.ts"
import { login } from "./internal/commands/login.ts"
import { proxy } from "./internal/commands/proxy.ts"
import { types } from "./internal/commands/types.ts"
import { cliEnvironment } from "./internal/environment.ts"
import { useNetworkProxy } from "./internal/networkProxy.ts"
import { exit, oneLine } from "./internal/output.ts"

const command = Command.make("mcp-sessions").pipe(
  Command.withDescription("MCP sessions that heal, for clients in any language."),
  Command.withSubcommands([proxy, check, login, types]),
  Command.withExamples([
    {
      command: "mcp-sessions proxy http://127.0.0.1:8000/mcp --listen 8931",
      description: "Put a proxy before a server"
    },
    { command: "mcp-sessions check --config mcp.json", description: "See whether the servers of a config file work" },
    { command: "mcp-sessions proxy --help", description: "List a command's flags" }
  ])
)

/** 2 for a wrong invocation, of which the presenter has told the user. */
const report = (cause: Cause.Cause<unknown>): number => {
  const failure = Cause.squash(cause)
  if (Predicate.isTagged(failure, "ShowHelp")) return 2
  const isExpected = !Cause.hasDies(cause) && Predicate.hasProperty(failure, "message")
  process.stderr.write(`mcp-sessions: ${isExpected ? oneLine(String(failure.message)) : Cause.pretty(cause)}\n`)
  return Predicate.isTagged(failure, "UsageError") ? 2 : 1
}

const outcome = await Effect.runPromiseExit(
  useNetworkProxy.pipe(
    Effect.andThen(Command.runWith(command, { version: PROXY_INFO.version })(process.argv.slice(2))),
    Effect.provide(cliEnvironment)
  )
)
await exit(Exit.isSuccess(outcome) ? 0 : report(outcome.cause))
