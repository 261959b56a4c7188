/** `mcp-sessions login URL` */
import { Console, Duration, Effect } from "effect"
import { Argument, Command, Flag } from "effect/cli"
import { usage } from "../failures.ts"
import { duration, optional, toggle } from "../flags.ts"
import { removeLogin, serverOf, withLock } from "../login/loginFile.ts"

const DEFAULT_TIMEOUT = 5 * 60_000

const port = Flag.filter(
  Flag.Int("callback-port"),
  (port) => port >= 0 && port <= 65_535,
  () => "a port from 0 to 65535"
)

const parameters = {
  address: Argument.String("URL").pipe(Argument.withDescription("The MCP server, as the proxy is given it")),
  logout: toggle("logout", "Forget the server's tokens"),
  clientId: optional(
    Flag.String("client-id"),
    "ID",
    "A client that is registered already. Its secret, if it has one, is read from MCP_SESSIONS_CLIENT_SECRET"
  ),
  scope: optional(Flag.String("scope"), "SCOPES", "The scopes to ask for, with spaces between (default: the server's)"),
  callbackPort: optional(port, "PORT", "The port of the redirect URL, http://127.0.0.1:PORT/callback (default: any)"),
  timeout: optional(duration("timeout"), "DURATION", "How long to wait for the browser (default: 5m)")
}

export const login = Command.make(
  "login",
  parameters,
  Effect.fnUntraced(function* ({ address, logout, timeout = DEFAULT_TIMEOUT, ...flags }) {
    const url = URL.parse(address)
    if (url?.protocol !== "https:" && url?.protocol !== "http:") {
      return yield* usage("URL is not an http or https URL. Give one such as https://example.com/mcp.")
    }
    if (url.username || url.password) return yield* usage("The URL has a user name or password. Leave them out.")
    const server = serverOf(url)
    if (logout) {
      const existed = yield* withLock(server, removeLogin(server))
      return yield* Console.error(existed ? `Logged out of ${server}.` : `There was no login for ${server}.`)
    }
    // Imported here, so that the other commands start without it.
    const { logIn } = yield* Effect.promise(() => import("../login/authorize.ts"))
    yield* logIn(url, flags, Duration.millis(timeout))
    yield* Console.error(`Logged in to ${server}.`)
  })
).pipe(
  Command.withShortDescription("Log in to a server with OAuth, in the browser"),
  Command.withDescription(
    "Logs in to a server with OAuth, in the browser. Your proxies then use the tokens, and refresh them."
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
