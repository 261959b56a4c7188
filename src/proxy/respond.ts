/** Turns the result or the failure of a forwarded request into its response, and notes it for the status page. */
import type { JSONRPCRequest, JSONRPCResponse, Result } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import type { Warn } from "../core/internal/warnings.ts"
import { stringifyJson } from "../protocol/json.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"
import { errorResponse } from "../server/internal/backend/messages.ts"
import { JSON_TYPE } from "../server/internal/http/refusal.ts"
import type { SessionError } from "../transport/Failures.ts"
import { challenges } from "../transport/internal/challenge.ts"
import { excerpt } from "../transport/internal/secrets.ts"
import type { Forwarded } from "./calls/caller.ts"
import {
  inCommandsWords,
  isServersError,
  serverNameIn,
  toClientError,
  withLoginFailure,
  withoutServerName
} from "./failures.ts"
import type { Monitor } from "./monitor.ts"
import type { Route } from "./routes.ts"
import { serverOfPool } from "./servers.ts"
import { hasOwnAuthorization, type ProxySettings, type Target } from "./settings.ts"

type Answerable = Pick<InboundRequest, "message" | "http">

export type Respond = (route: Route, request: Answerable, forwarded: Forwarded) => Effect.Effect<JSONRPCResponse>

const quoted = (name: unknown): string => JSON.stringify(Predicate.isString(name) ? excerpt(name, 80) : "")

export const makeRespond = (
  { front, forwardHeaders }: Pick<ProxySettings, "front" | "forwardHeaders">,
  target: () => Target,
  monitor: Monitor,
  warn: Warn
): Respond => {
  const serverOf = ({ message }: SessionError): string | undefined => serverOfPool(target(), serverNameIn(message))

  /** Whether the server that has refused was sent the client's `Authorization`, and not that of its entry. */
  const gotClientsToken = (failure: SessionError): boolean => {
    const entry = target().servers[serverOf(failure) ?? ""]
    return forwardHeaders.includes("authorization") && !(entry && hasOwnAuthorization(entry))
  }

  const noteFailure = ({ method, params }: JSONRPCRequest, failure: SessionError): void => {
    const what = method === "tools/call" ? `The tool ${quoted(params?.name)}` : `The request ${quoted(method)}`
    const server = serverOf(failure)
    const text = inCommandsWords(failure.message)
    monitor.noteFailure(server, failure._tag, server === undefined ? text : withoutServerName(text), what)
    warn(`${server} ${failure._tag}`, `${what} failed: ${text}`)
  }

  const refuse = ({ message, http }: Answerable, failure: SessionError): JSONRPCResponse => {
    // On stdio, the client's user is the one who must run the command that a missing login names.
    const needsAddress = front === "stdio" && failure._tag === "Unauthorized"
    const hidden = needsAddress ? [] : Object.values(target().servers)
    const response = errorResponse(message.id, toClientError(failure, hidden))
    if (!isServersError(failure)) noteFailure(message, failure)
    if (failure._tag === "Unauthorized" && gotClientsToken(failure) && http && !http.isAnswered) {
      const challenge = challenges.get(failure)
      const headers = { ...JSON_TYPE, ...(challenge && { "www-authenticate": challenge }) }
      http.reportUnrun?.()
      http.reply(failure.status, headers, stringifyJson(response))
    }
    return response
  }

  return (route, request, forwarded) => {
    const { id, method, params } = request.message
    monitor.count("calls")
    return Effect.match(forwarded, {
      onSuccess: (result): JSONRPCResponse => {
        if (method === "tools/list" && Array.isArray(result.tools)) {
          if (route === undefined) monitor.noteMergedTools(Object.keys(target().servers), result.tools)
          else monitor.noteTools(route, result.tools, params?.cursor !== undefined)
        }
        return { jsonrpc: "2.0", id, result: result as Result }
      },
      onFailure: (failure) => refuse(request, withLoginFailure(failure))
    })
  }
}
