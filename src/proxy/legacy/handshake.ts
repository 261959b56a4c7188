/** The two handshakes of a client that has a session: the one that its servers get, and the one that it gets. Pure. */
import { LOG_LEVEL_META_KEY } from "@modelcontextprotocol/client"
import type { ClientCapabilities, Implementation } from "@modelcontextprotocol/server"
import { Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import type { Params } from "../../protocol/messages.ts"
import { envelope } from "../../protocol/modern.ts"
import { LATEST_LEGACY_REVISION, LEGACY_REVISIONS } from "../../protocol/revisions.ts"
import { relayedCapabilities } from "../../relay/questions.ts"
import type { Introduction } from "../calls/call.ts"
import type { Client } from "../clients/client.ts"
import { offerOf, ownInitialize, PROXY_INFO, SHARED_INITIALIZE } from "../introductions.ts"
import type { Route } from "../routes.ts"

/** Whether the client and one server shake hands with each other, and not each with the proxy. */
export const isTransparent = ({ isOwner, isMerged }: Client): boolean => isOwner && !isMerged

export const introductionOf = (client: Client): Introduction => {
  const { initialize: own, logLevel } = client.memory.current
  const isOwnHandshake = isTransparent(client) && own !== undefined
  const declared = (Predicate.isObject(own?.capabilities) ? own.capabilities : {}) as ClientCapabilities
  const capabilities = isTransparent(client) ? declared : relayedCapabilities(declared)
  const clientInfo = ((isOwnHandshake && own.clientInfo) || PROXY_INFO) as Implementation
  return {
    initialize: isOwnHandshake ? own : client.isOwner ? ownInitialize(capabilities) : SHARED_INITIALIZE,
    isOwnHandshake,
    isModern: false,
    envelope: { ...envelope(clientInfo, capabilities), ...(logLevel && { [LOG_LEVEL_META_KEY]: logLevel }) },
    logLevel
  }
}

/** The result of `initialize`, where the server's own cannot be passed on. */
export const ownAnswer = ({ isOwner }: Client, route: Route, initialize: Params, info: Session.Info): Params => ({
  protocolVersion: LEGACY_REVISIONS.find((each) => each === initialize.protocolVersion) ?? LATEST_LEGACY_REVISION,
  ...offerOf(route, info, isOwner && "legacy")
})
