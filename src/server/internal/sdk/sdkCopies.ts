/**
 * A user's server may come from another copy of the SDK than the host's: its CommonJS build, or a second one in
 * `node_modules`. `instanceof` fails across copies, so servers are known by their members.
 */
import { McpServer, type Server } from "@modelcontextprotocol/server"
import { Predicate } from "effect"

export type SdkServer = McpServer | Server

const isCore = (server: unknown): server is Server => Predicate.hasProperty(server, "_ondiscover")

const isOwnCopy = (server: object): boolean => server instanceof McpServer

/** Only a server of SDK 2.x can speak revision 2026-07-28, which begins with `server/discover`. */
export const isSdk2 = (server: unknown): server is SdkServer =>
  isCore(server) || (Predicate.hasProperty(server, "server") && isCore(server.server))

/** The `Server` inside an `McpServer`, or the `Server` itself. */
export const coreOf = (server: SdkServer): Server => (isCore(server) ? server : server.server)

/**
 * The SDK's entry points test `instanceof McpServer` too, and take anything else for a `Server`: they would then check
 * neither scopes nor headers. So another copy's `McpServer` is given to them as a view that passes the test.
 */
export const asOwnCopy = (server: SdkServer): SdkServer => {
  if (isCore(server) || isOwnCopy(server)) return server
  const view: Pick<McpServer, "server" | "connect" | "close" | "toolInputSchemaJson" | "resolveScopeChallenge"> = {
    server: server.server,
    connect: (transport) => server.connect(transport),
    close: () => server.close(),
    // Earlier releases of 2.x lack these.
    toolInputSchemaJson: (name) => server.toolInputSchemaJson?.(name),
    resolveScopeChallenge: (context) => server.resolveScopeChallenge?.(context)
  }
  return Object.setPrototypeOf(view, McpServer.prototype)
}
