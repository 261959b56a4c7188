/** The failures that the hub makes itself. */
import { type InvalidConfig, PoolClosed } from "../../core/Errors.ts"
import { Code } from "../../protocol/messages.ts"
import { OutcomeUnknown, RequestError } from "../../transport/Failures.ts"
import type { Names } from "./names.ts"

/** The advice that names the library's API. The command puts its own words in its place. */
export const HUB_ADVICE = {
  useMergedName: "Take it from the merged session, where it begins with its server's name.",
  chooseServer: "Send it with hub.server(name).",
  askWhyLeftOut: "hub.tools() says why."
} as const

const quoted = (text: unknown): string => JSON.stringify(String(text).slice(0, 200))

/** A denied tool is refused in the same words as one that does not exist. */
export const unknownName = (hubName: string, what: string, name: unknown, server?: Names): RequestError => {
  const where = server ? ` on the server ${quoted(server.name)}` : ""
  const hint = server || what === "server" ? "" : ` ${HUB_ADVICE.useMergedName}`
  const message = `${hubName}: there is no ${what} ${quoted(name)}${where}.${hint}`
  return new RequestError({ reason: "arguments", code: Code.invalidParams, message })
}

export const unknownMethod = (hubName: string, method: string): RequestError => {
  const message = `${hubName}: no one server can be chosen for ${quoted(method)}. ${HUB_ADVICE.chooseServer}`
  return new RequestError({ reason: "arguments", code: Code.methodNotFound, message })
}

export const leftOut = ({ message }: InvalidConfig): RequestError => new RequestError({ reason: "arguments", message })

const reloaded = (hubName: string, { name }: Names): string =>
  `${hubName}: a reload has changed or removed the server ${quoted(name)}.`

/** Only a lease's caller gets it. Any other call goes on to the server's successor. */
export const withdrawn = (hubName: string, server: Names): PoolClosed =>
  new PoolClosed({
    reason: "closed",
    message: `${reloaded(hubName, server)} The call did not run; take another lease.`
  })

export const cutByReload = (hubName: string, server: Names): OutcomeUnknown => {
  const message = `${reloaded(hubName, server)} The call outlasted drainTimeout. It may have run: check before you repeat it.`
  return new OutcomeUnknown({ reason: "closed", message })
}

export const shutDown = (hubName: string): PoolClosed =>
  new PoolClosed({ reason: "shutdown", message: `${hubName}: it has shut down. Make a new one.` })
