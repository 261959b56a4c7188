/** Revisions up to 2025-11-25: sessions, or with `stateless` a server for each POST. */
import { isInitializeRequest, type JSONRPCMessage, parseJSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, type Schema } from "effect"
import { MAX_DATA_BYTES, toData } from "../../../core/internal/store/recordFormat.ts"
import type { HostError } from "../../HostError.ts"
import { isRequest } from "../calls.ts"
import { HostConnection } from "../connection.ts"
import { fail } from "../failures.ts"
import type { Resident } from "../resident.ts"
import type { Arrival } from "../residents.ts"
import { invalid, Refusal, tooLarge } from "./refusal.ts"
import type { Site, Visit } from "./site.ts"
import { HttpTransport } from "./transport.ts"

type Served = Effect.Effect<unknown, Refusal | HostError>

const MAX_BATCH = 100

const refuse = (status: number, message: string): Effect.Effect<never, Refusal> =>
  Effect.fail(new Refusal({ status, message }))

const accepts = ({ exchange }: Visit, type: string): boolean => {
  const { accept = "" } = exchange.headers
  return accept.includes(type) || accept.includes("*/*")
}

const parse = (body: unknown): ReadonlyArray<JSONRPCMessage> | Refusal => {
  const batch = Array.isArray(body) ? body : [body]
  if (batch.length === 0 || batch.length > MAX_BATCH) return invalid(`a batch must hold 1 to ${MAX_BATCH} messages`)
  try {
    return batch.map((message) => parseJSONRPCMessage(message))
  } catch {
    return invalid("the body is not a JSON-RPC message")
  }
}

const transportOf = (resident: Resident<HttpTransport | undefined>): HttpTransport => resident.value as HttpTransport

const connect = (site: Site, resident: Resident) => HttpTransport.open(new HostConnection(site, resident), site.replies)

/** A session that is not loaded is rebuilt from its record. */
const returning = (site: Site, { principal }: Visit): Arrival<HttpTransport | undefined> => ({
  kind: "session",
  principal,
  open: (resident) => {
    const { handshake } = resident.tenant.row.record
    return handshake ? Effect.tap(connect(site, resident), (transport) => transport.replay(handshake)) : fail("gone")
  }
})

const initialize = (site: Site, { exchange, principal }: Visit, message: JSONRPCMessage): Served => {
  if (!isRequest(message) || !isInitializeRequest(message)) return Effect.fail(invalid("initialize is malformed"))
  const { protocolVersion, capabilities, clientInfo } = message.params
  const handshake = toData({ protocolVersion, capabilities, clientInfo }) as Schema.JsonObject | undefined
  if (!handshake) return Effect.fail(tooLarge("the parameters of initialize", MAX_DATA_BYTES))
  // Saved before the client hears of the session, so that its next request may go to any replica.
  const open = (resident: Resident) => {
    const { shared, row } = resident.tenant
    return Effect.tap(connect(site, resident), shared ? row.save((record) => ({ ...record, handshake })) : Effect.void)
  }
  return site.residents.admit({ kind: "session", principal, open }, (resident) => {
    const transport = transportOf(resident)
    const abandon = Effect.promise(() => transport.close())
    return transport.post(exchange, [message]).pipe(
      Effect.tap((succeeded) => (succeeded ? Effect.void : abandon)),
      Effect.tapError(() => abandon)
    )
  })
}

const stateless = (site: Site, { exchange, principal }: Visit, messages: ReadonlyArray<JSONRPCMessage>): Served =>
  site.residents.admit({ kind: "request", principal, open: (resident) => connect(site, resident) }, (resident) => {
    const close = (): void => resident.close("closed")
    // With no session there is no other way to cancel, and no way to collect the result later.
    exchange.onGone(close)
    return Effect.ensuring(transportOf(resident).post(exchange, messages), Effect.sync(close))
  })

const withSessionId = ({ exchange }: Visit, serve: (id: string) => Served): Served => {
  const id = exchange.headers["mcp-session-id"]
  return id ? serve(id) : refuse(400, "Bad Request: Mcp-Session-Id header is required")
}

export const post = (site: Site, visit: Visit, body: unknown): Served => {
  if (!accepts(visit, "application/json") || !accepts(visit, "text/event-stream")) {
    return refuse(406, "Not Acceptable: the client must accept both application/json and text/event-stream")
  }
  const messages = parse(body)
  if (messages instanceof Refusal) return Effect.fail(messages)
  const handshake = messages.find((message) => "method" in message && message.method === "initialize")
  if (handshake && messages.length > 1) return Effect.fail(invalid("initialize must be sent alone"))
  if (site.ledger.settings.stateless) return stateless(site, visit, messages)
  if (handshake && !visit.exchange.headers["mcp-session-id"]) return initialize(site, visit, handshake)
  const deliver = (resident: Resident<HttpTransport | undefined>): Served =>
    handshake
      ? Effect.fail(invalid("the session is initialized already"))
      : transportOf(resident).post(visit.exchange, messages)
  return withSessionId(visit, (id) => {
    const arrival = returning(site, visit)
    // A call that shutdown waits for may itself be waiting for an answer, or be cancelled.
    const draining = site.residents.findDraining(id, arrival)
    if (draining && !messages.some(isRequest)) return deliver(draining)
    return site.residents.visit(id, arrival, (resident) => Effect.andThen(resident.tenant.check, deliver(resident)))
  })
}

export const get = (site: Site, visit: Visit): Served =>
  accepts(visit, "text/event-stream")
    ? withSessionId(visit, (id) =>
        Effect.flatMap(site.residents.find(id, returning(site, visit)), (resident) =>
          transportOf(resident).listen(visit.exchange)
        )
      )
    : refuse(406, "Not Acceptable: the client must accept text/event-stream")

export const remove = (site: Site, visit: Visit): Served =>
  withSessionId(visit, (id) =>
    site.residents.visit(id, returning(site, visit), (resident) =>
      Effect.map(resident.tenant.end, () => {
        resident.close("closed")
        visit.exchange.reply(200, {})
      })
    )
  )
