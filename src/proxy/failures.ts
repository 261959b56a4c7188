/** How a pool's failure reads to the command's user, and to a proxy's client. */

import { Predicate, Struct } from "effect"
import { HUB_ADVICE } from "../hub/internal/refusals.ts"
import type { Params, RpcError } from "../protocol/messages.ts"
import { toRpcError } from "../relay/rpcError.ts"
import { type RequestError, type SessionError, Unauthorized } from "../transport/Failures.ts"
import { withoutStderr } from "../transport/internal/wording.ts"
import { type ConfigEntry, ONLY_SERVER } from "./settings.ts"

/**
 * A pool's advice names the library's options. These are the command's words for the same cures. A message may also quote
 * a server, so no pattern is a single word.
 */
const ADVICE: ReadonlyArray<readonly [RegExp | string, string]> = [
  ["(requestTimeout)", "(--timeout)"],
  ["(evictAfter)", "(--evict-after)"],
  [/Release leases sooner, or raise [^.]*\./g, "Raise --max-sessions, or lower --evict-after."],
  ["mark it idempotent", "name the tool in --idempotent"],
  ["Send valid credentials, or refresh them in onUnauthorized", "Check the credentials"],
  [". Arguments go in an array of their own", ""],
  [/Check the URL and its transport: .*HTTP\+SSE/g, "Check the URL"],
  [/, or raise (openTimeout|maxMessageSize|maxWaiters)/g, ""],
  [` ${HUB_ADVICE.askWhyLeftOut}`, ""],
  [` on the server "${ONLY_SERVER}"`, ""],
  [HUB_ADVICE.useMergedName, "Its name must begin with that of a server in use."],
  [HUB_ADVICE.chooseServer, "Send it to /mcp/NAME."]
]

export const inCommandsWords = (message: string): string =>
  ADVICE.reduce((text, [ofLibrary, ofCommand]) => text.replaceAll(ofLibrary, ofCommand), message)

/** A pool's message begins with its name, which `shownName` keeps free of colons. */
export const serverNameIn = (message: string): string => message.slice(0, Math.max(message.indexOf(": "), 0))

export const withoutServerName = (message: string): string => message.slice(message.indexOf(": ") + 2)

/** To the pool, a login that cannot be renewed is a callback that failed. To everybody else it is a refusal. */
export const withLoginFailure = (failure: SessionError): SessionError => {
  const { cause } = failure
  if (failure._tag !== "HookError" || !Predicate.hasProperty(cause, "message")) return failure
  const message = `${serverNameIn(failure.message)}: ${cause.message}`
  return new Unauthorized({ reason: "login-required", status: 401, message })
}

/** Whether it is the server's own JSON-RPC error, which is an answer and no failure of the proxy's. */
export const isServersError = (failure: SessionError): failure is RequestError =>
  failure._tag === "RequestError" && failure.reason === "rpc"

/** What names an entry's server in a message, longest first. */
const addressesOf = (entry: ConfigEntry): ReadonlyArray<string> => {
  if ("command" in entry) return [entry.command, entry.cwd].flatMap((text) => (text ? JSON.stringify(text) : []))
  const { origin, pathname, host, hostname } = new URL(entry.url)
  return [origin + pathname, origin, host, ...(hostname.includes(".") ? [hostname] : [])]
}

/** The server's own error passes as it came. Any other has `data._tag`, and none of the addresses of `hidden`. */
export const toClientError = (failure: SessionError, hidden: ReadonlyArray<ConfigEntry>): RpcError => {
  if (isServersError(failure)) {
    const { code, serverMessage = "", data } = failure
    return { code: code as number, message: serverMessage, ...(data !== undefined && { data }) }
  }
  const { code, message, data = {} } = toRpcError(failure)
  // What a child wrote to stderr is for the operator, and may hold secrets of the child's own.
  const text = inCommandsWords(withoutStderr(message))
  return {
    code,
    message: hidden.flatMap(addressesOf).reduce((masked, each) => masked.replaceAll(each, "***"), text),
    data: { ...Struct.omit(data as Params, ["resourceMetadataUrl", "authorizationUrl"]), _tag: failure._tag }
  }
}
