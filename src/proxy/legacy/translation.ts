/** What the proxy answers or changes for a client that has a session, where its server cannot be asked as it is. */
import type { JSONRPCRequest } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Proceed } from "../../client/internal/call/model.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import { Code } from "../../protocol/messages.ts"
import { toLegacyResult } from "../../relay/legacyFace.ts"
import { RequestError } from "../../transport/Failures.ts"
import type { Forwarded } from "../calls/caller.ts"
import { linkOf } from "../calls/link.ts"
import { isLogLevel, LOG_LEVELS } from "../calls/logLevels.ts"
import type { Memory } from "../clients/memory.ts"

const BAD_LEVEL = `The level must be one of ${LOG_LEVELS.join(", ")}.`

/** Answers `logging/setLevel`. The level is asked of each session when the client next uses it. */
export const rememberLogLevel = (memory: Memory, logLevel: unknown): Forwarded => {
  if (!isLogLevel(logLevel)) {
    return Effect.fail(
      new RequestError({ reason: "rpc", code: Code.invalidParams, message: BAD_LEVEL, serverMessage: BAD_LEVEL })
    )
  }
  return Effect.as(
    memory.update((before) => ({ ...before, logLevel })),
    {}
  )
}

/** Sends the request, or makes up for what a server of revision 2026-07-28 no longer has. */
export const sendInServersEra = (
  memory: Memory,
  { method, params }: JSONRPCRequest,
  connection: Connection,
  proceed: Proceed
): Forwarded => {
  if (method === "logging/setLevel") {
    if (connection.isModern) return rememberLogLevel(memory, params?.level)
    return Effect.tap(proceed() as Forwarded, () => {
      linkOf(connection).logLevel = params?.level as string
      return Effect.ignore(rememberLogLevel(memory, params?.level))
    })
  }
  if (!connection.isModern) return proceed() as Forwarded
  if (method === "ping") return Effect.succeed({})
  return Effect.map(proceed() as Forwarded, (result) => toLegacyResult(method, result))
}
