/** Reads what a server answers to a handshake. Everything here is pure. */
import type { Implementation, ServerCapabilities } from "@modelcontextprotocol/client"
import { Predicate, Record } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { isSpec } from "../../../protocol/specTypes.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { rpcErrorOf } from "../../../transport/internal/faultTraits.ts"
import type { KeyTerms } from "../replay/keys.ts"

/** What the handshake agreed. An attached session has had none, and knows nothing of this. */
export interface Handshake {
  readonly revision?: string | undefined
  readonly server?: Implementation | undefined
  readonly capabilities?: ServerCapabilities | undefined
  readonly instructions?: string | undefined
  /** Present if the server is a host with `replay`. */
  readonly replay?: KeyTerms | undefined
  /** For a proxy's client: the result of its own `initialize`, as it came. It is not stored. */
  readonly answer?: Params | undefined
}

/** Leaves out a capability that is `null` or `false`. Of one that does not fit its schema, it keeps the flags that are set. */
const readCapabilities = (given: Readonly<Record<string, unknown>>): ServerCapabilities => {
  const fits = (name: string, value: unknown): boolean => isSpec("ServerCapabilities")({ [name]: value })
  const readable = Record.map(Record.filter(given, Boolean), (value, name) => {
    if (fits(name, value)) return value
    const flags = Predicate.isObject(value) ? Record.filter(value, (flag) => flag === true) : {}
    return fits(name, flags) ? flags : {}
  })
  return readable as ServerCapabilities
}

/** Only the revision and the capabilities are needed. A description that is malformed is left out. */
export const readInitializeResult = (result: unknown): (Handshake & { readonly revision: string }) | undefined => {
  if (!Predicate.isObject(result)) return undefined
  const { protocolVersion: revision, capabilities, serverInfo, instructions } = result
  if (!Predicate.isString(revision) || !Predicate.isObject(capabilities)) return undefined
  const named = Predicate.isObject(serverInfo) ? { name: serverInfo.name, version: serverInfo.version } : undefined
  return {
    revision,
    server: [serverInfo, named].find(isSpec("Implementation")),
    capabilities: isSpec("ServerCapabilities")(capabilities)
      ? (capabilities as ServerCapabilities)
      : readCapabilities(capabilities),
    instructions: Predicate.isString(instructions) ? instructions : undefined
  }
}

/** The revisions that a refusal of `initialize` names, in its `data` or in its words. */
export const revisionsNamedIn = (fault: Fault): ReadonlyArray<string> => {
  const error = rpcErrorOf(fault)
  const supported = Predicate.isObject(error?.data) ? error.data.supported : undefined
  if (Array.isArray(supported)) return supported.filter(Predicate.isString)
  const isRefusal = fault._tag === "RpcError" || (fault._tag === "HttpError" && fault.status === 400)
  const text = fault._tag === "HttpError" ? fault.body : `${error?.message} ${JSON.stringify(error?.data)}`
  return isRefusal && /version|revision/i.test(text) ? (text.match(/\d{4}-\d\d-\d\d/g) ?? []) : []
}
