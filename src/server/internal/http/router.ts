import { classifyInboundRequest, isJsonContentType, PROTOCOL_VERSION_META_KEY } from "@modelcontextprotocol/server"
import { Cause, Effect, Exit, Predicate } from "effect"
import { HostError } from "../../HostError.ts"
import { hostError } from "../failures.ts"
import type { Exchange } from "./exchange.ts"
import { checkSource, identify } from "./guard.ts"
import * as Legacy from "./legacy.ts"
import type { Modern } from "./modern.ts"
import { Refusal, tooLarge } from "./refusal.ts"
import type { Site, Visit } from "./site.ts"

/** Answers the exchange, whatever happens. `allowedHosts` applies unless the host's own option is set. */
export type Router = (exchange: Exchange, allowedHosts?: ReadonlyArray<string>) => void

const parseJson = (text: string): Effect.Effect<unknown, Refusal> => {
  try {
    return Effect.succeed(JSON.parse(text))
  } catch {
    return Effect.fail(new Refusal({ status: 400, code: -32700, message: "Parse error: the body is not JSON" }))
  }
}

const readBody = (exchange: Exchange, limit: number): Effect.Effect<unknown, Refusal> => {
  const { headers, mount } = exchange
  if (headers["content-type"] !== "application/json" && !isJsonContentType(headers["content-type"])) {
    return Effect.fail(new Refusal({ status: 415, message: "Unsupported Media Type: it must be application/json" }))
  }
  if (Number(headers["content-length"]) > limit) return Effect.fail(tooLarge("the request body", limit))
  if (mount.parsedBody === undefined) return Effect.flatMap(exchange.text(limit), parseJson)
  // A middleware that reads a body as text or bytes leaves it unparsed.
  const isRaw = Predicate.isString(mount.parsedBody) || Buffer.isBuffer(mount.parsedBody)
  return isRaw ? parseJson(String(mount.parsedBody)) : Effect.succeed(mount.parsedBody)
}

const isLegacy = ({ headers }: Exchange, body: unknown): boolean => {
  const meta = (body as { params?: { _meta?: unknown } } | null)?.params?._meta
  // Calls on a session are the hot path, and the SDK's classifier would parse each of them three times.
  if (headers["mcp-session-id"] && !Predicate.hasProperty(meta, PROTOCOL_VERSION_META_KEY)) return true
  const version = headers["mcp-protocol-version"]
  const { kind } = classifyInboundRequest({
    httpMethod: "POST",
    body,
    ...(version && { protocolVersionHeader: version })
  })
  return kind === "legacy"
}

export const make = (site: Site, modern: Modern): Router => {
  const { settings, supervisor, telemetry } = site.ledger
  const methods = settings.stateless ? ["POST"] : ["GET", "POST", "DELETE"]
  const allow = methods.join(", ")

  const dispatch = (visit: Visit): Effect.Effect<unknown, Refusal | HostError> => {
    const { exchange } = visit
    if (exchange.method === "GET") return Legacy.get(site, visit)
    if (exchange.method === "DELETE") return Legacy.remove(site, visit)
    return Effect.flatMap(readBody(exchange, settings.maxBodySize), (body) =>
      isLegacy(exchange, body) ? Legacy.post(site, visit, body) : modern.post(visit, body)
    )
  }

  const serve = (exchange: Exchange, allowedHosts: ReadonlyArray<string> | undefined) => {
    const { method, headers } = exchange
    const foreign = checkSource(exchange, settings.allowedHosts ?? allowedHosts, settings.allowedOrigins)
    if (foreign) return Effect.fail(foreign)
    if (method === "OPTIONS" && exchange.extraHeaders) {
      const asked = headers["access-control-request-headers"] ?? ""
      const granted = { "access-control-allow-methods": allow, "access-control-allow-headers": asked }
      return Effect.sync(() => exchange.reply(200, granted))
    }
    // Without a session there is nothing to GET or DELETE, which is also all that the newer revision has to say.
    if (!methods.includes(method) || (method !== "POST" && headers["mcp-session-id"] === undefined)) {
      return Effect.fail(new Refusal({ status: 405, message: "Method not allowed", headers: { allow } }))
    }
    return Effect.flatMap(identify(exchange, site.ledger), (principal) => dispatch({ exchange, principal }))
  }

  const refusalFor = (cause: Cause.Cause<unknown>): Refusal => {
    const error = Cause.hasInterruptsOnly(cause) ? hostError("shutdown") : Cause.squash(cause)
    if (error instanceof Refusal) return error
    if (error instanceof HostError) return Refusal.of(error)
    supervisor.fork("session", Effect.logError(`${settings.name}: a request failed with a defect.`, cause))
    return new Refusal({ status: 500, code: -32603, message: "Internal server error" })
  }

  return (exchange, allowedHosts) =>
    // Once the host's scope has closed, the fiber is interrupted before it starts.
    void supervisor
      .fork(
        "session",
        Effect.suspend(() => serve(exchange, allowedHosts))
      )
      .addObserver((exit) => {
        if (Exit.isSuccess(exit)) return
        if (exchange.isAnswered) return exchange.end()
        const refusal = refusalFor(exit.cause)
        telemetry.refused(refusal.status)
        refusal.send(exchange)
      })
}
