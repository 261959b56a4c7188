/** The failures that the hub makes itself. Nothing was sent. */
import { type InvalidConfig, PoolClosed } from "../../core/Errors.ts"
import { Code } from "../../protocol/messages.ts"
import { RequestError } from "../../transport/Failures.ts"
import type { Names } from "./names.ts"

const quoted = (text: unknown): string => JSON.stringify(String(text).slice(0, 200))

/** A denied tool is refused in the same words as one that does not exist. */
export const unknownName = (hubName: string, what: string, name: unknown, server?: Names): RequestError => {
  const where = server ? ` on the server ${quoted(server.name)}` : ""
  const hint =
    server || what === "server" ? "" : " Take it from the merged session, where it begins with its server's name."
  const message = `${hubName}: there is no ${what} ${quoted(name)}${where}.${hint}`
  return new RequestError({ reason: "arguments", code: Code.invalidParams, message })
}

export const unknownMethod = (hubName: string, method: string): RequestError => {
  const message = `${hubName}: no one server can be chosen for ${quoted(method)}. Send it with hub.server(name).`
  return new RequestError({ reason: "arguments", code: Code.methodNotFound, message })
}

export const leftOut = ({ message }: InvalidConfig): RequestError => new RequestError({ reason: "arguments", message })

export const shutDown = (hubName: string): PoolClosed =>
  new PoolClosed({ reason: "shutdown", message: `${hubName}: it has shut down. Make a new one.` })
