/** `mcp-sessions login URL` */
import { Console, Duration, Effect, Option } from "effect"
import { Argument, Command, Flag } from "effect/cli"
import { LoginFailure } from "../login/failure.ts"
import { removeLogin, serverOf, withLock } from "../login/loginFile.ts"

const optional = <A>(flag: Flag.Flag<A>, metavar: string, description: string): Flag.Flag<A | undefined> =>
  flag.pipe(
    Flag.withMetavar(metavar),
    Flag.withDescription(description),
    Flag.optional,
    Flag.map(Option.getOrUndefined)
  )

const parameters = {
  url: Argument.String("URL").pipe(Argument.withDescription("The MCP server, as the proxy is given it")),
  logout: Flag.Boolean("logout").pipe(Flag.withDescription("Forget the server's tokens"), Flag.withDefault(false)),
  clientId: optional(
    Flag.String("client-id"),
    "ID",
    "A client that is registered already. Its secret, if it has one, is read from MCP_SESSIONS_CLIENT_SECRET"
  ),
  scope: optional(Flag.String("scope"), "SCOPES", "The scopes to ask for, with spaces between (default: the server's)"),
  callbackPort: optional(
    Flag.Int("callback-port"),
    "PORT",
    "The port of the redirect URL, http://127.0.0.1:PORT/callback (default: any free one)"
  ),
  timeout: optional(Flag.Int("timeout"), "DURATION", "How long to wait for the browser (default: 5m)")
}

const refuse = (message: string): Effect.Effect<never, LoginFailure> => Effect.fail(new LoginFailure({ message }))

export const login = Command.make(
  "login",
  parameters,
  Effect.fnUntraced(function* ({ url: address, logout, timeout, ...flags }) {
    const url = URL.canParse(address) ? new URL(address) : undefined
    if (url?.protocol !== "https:" && url?.protocol !== "http:") {
      return yield* refuse("login needs the server's http or https URL, such as https://example.com/mcp.")
    }
    if (url.username || url.password) return yield* refuse("The URL has a user name or password. Leave them out.")
    const { callbackPort = 0 } = flags
    if (callbackPort < 0 || callbackPort > 65_535) return yield* refuse("--callback-port must be from 0 to 65535.")
    const server = serverOf(url)
    if (logout) {
      const existed = yield* withLock(server, removeLogin(server))
      return yield* Console.error(existed ? `Logged out of ${server}.` : `There was no login for ${server}.`)
    }
    // Imported here, so that the other commands start without it.
    const { logIn } = yield* Effect.promise(() => import("../login/authorize.ts"))
    yield* logIn(url, flags, Duration.seconds(timeout ?? 300))
    yield* Console.error(`Logged in to ${server}.`)
  })
).pipe(
  Command.withShortDescription("Log in to a server with OAuth, in the browser"),
  Command.withDescription(
    "Log in to a server with OAuth, in the browser. Your proxies then use the tokens, and refresh them."
  ),
  Command.withExamples([
    { command: "mcp-sessions login https://example.com/mcp", description: "Log in" },
    {
      command:
        'mcp-sessions login https://example.com/mcp --client-id my-app --scope "read write" --callback-port 8976',
      description: "Log in as a client that is registered already"
    },
    { command: "mcp-sessions login https://example.com/mcp --logout", description: "Forget the tokens" }
  ])
)
