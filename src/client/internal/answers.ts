/** Answers the server's own requests: pings, elicitation, sampling and roots. */
import { type ClientCapabilities, isSpecType } from "@modelcontextprotocol/client"
import { Cause, Effect, type Fiber, Predicate } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import { Code, type Id, type Inbound, type Params, type RpcError } from "../../protocol/messages.ts"
import type { Session } from "../Session.ts"
import type { Connection } from "./connection.ts"
import { withServices } from "./hooks.ts"
import type { Asker, Pending } from "./pending.ts"
import type { Settings } from "./settings.ts"

/** Requests from one session that may be in hand at once. */
const MAX_RUNNING = 256

interface Kind {
  readonly handler: keyof Session.Handlers
  readonly isRequest: (params: unknown) => boolean
  readonly isResult: (result: unknown) => boolean
}

const KINDS = new Map<string, Kind>([
  [
    "elicitation/create",
    {
      handler: "elicitation",
      // From 2026-07-28 on, a URL elicitation has no id.
      isRequest: (params) => isSpecType.ElicitRequestParams({ elicitationId: "", ...(params as Params) }),
      isResult: isSpecType.ElicitResult
    }
  ],
  [
    "sampling/createMessage",
    {
      handler: "sampling",
      isRequest: isSpecType.CreateMessageRequestParams,
      isResult: isSpecType.CreateMessageResultWithTools
    }
  ],
  ["roots/list", { handler: "roots", isRequest: () => true, isResult: isSpecType.ListRootsResult }]
])

export const capabilitiesOf = (settings: Settings, own: Session.Handlers | undefined): ClientCapabilities => {
  const has = (name: keyof Session.Handlers): boolean => Boolean(own?.[name] ?? settings.handlers?.[name])
  return {
    ...(has("elicitation") && { elicitation: { form: {} } }),
    ...(has("sampling") && { sampling: {} }),
    ...(has("roots") && { roots: {} }),
    ...settings.capabilities
  }
}

/** Fills the fields that an accepted form left out with the defaults that the server gave. */
const withDefaults = (params: Params, result: Params): Params => {
  const { properties } = (params.requestedSchema ?? {}) as { readonly properties?: Record<string, Params> }
  if (result.action !== "accept" || !properties) return result
  const defaults = Object.entries(properties).flatMap(([name, field]) =>
    "default" in field ? [[name, field.default]] : []
  )
  return { ...result, content: { ...Object.fromEntries(defaults), ...(result.content as Params | undefined) } }
}

/** What went wrong with a request. The server gets `error`, and never the text of a handler's own failure. */
export interface Unanswered {
  readonly error: RpcError
  readonly cause?: unknown
}

/** Runs the handler for one request, the asker's own or else the pool's. */
export const answer = (
  connection: Connection,
  asker: Asker,
  method: string,
  params: Params = {}
): Effect.Effect<Params, Unanswered> => {
  const { settings, supervisor } = connection.pool
  const refuse = (code: number, message: string, cause?: unknown): Effect.Effect<never, Unanswered> =>
    Effect.fail({ error: { code, message }, cause })
  const kind = KINDS.get(method)
  const handler = kind && (asker.handlers?.[kind.handler] ?? settings.handlers?.[kind.handler])
  if (!kind || !handler) return refuse(Code.methodNotFound, `The client has no ${kind?.handler ?? "such"} handler`)
  if (!kind.isRequest(params)) return refuse(Code.invalidParams, `Invalid ${kind.handler} request`)
  const input = {
    params,
    identity: asker.caller.who.identity,
    session: connection.pool.innerSession(connection, asker)
  }
  return withServices(
    runCallback<unknown, never>(() => handler(input as never)),
    supervisor.context
  ).pipe(
    Effect.catchCause((cause) => refuse(Code.internalError, `The ${kind.handler} handler failed`, Cause.squash(cause))),
    Effect.flatMap((result) =>
      Predicate.isObject(result) && kind.isResult(result)
        ? Effect.succeed(kind.handler === "elicitation" ? withDefaults(params, result) : result)
        : refuse(Code.internalError, `The ${kind.handler} handler gave an invalid result`)
    )
  )
}

interface Running {
  /** The call that it belongs to, where the transport tells. */
  readonly owner: Pending | undefined
  readonly isPing: boolean
  fiber?: Fiber.Fiber<unknown, unknown>
}

/** The requests of one session that are being answered. */
export class Answers {
  private readonly connection: Connection
  private readonly running = new Map<Id, Running>()

  constructor(connection: Connection) {
    this.connection = connection
  }

  /** Whether the server may be waiting for one of our handlers before it answers this request. */
  delays(pending: Pending): boolean {
    return [...this.running.values()].some(({ owner, isPing }) => !isPing && (owner ?? pending) === pending)
  }

  stop(id: unknown): void {
    this.running.get(id as Id)?.fiber?.interruptUnsafe()
  }

  stopFor(pending: Pending): void {
    for (const { owner, isPing, fiber } of this.running.values())
      if (owner === pending && !isPing) fiber?.interruptUnsafe()
  }

  start({ id, method, params }: Extract<Inbound, { kind: "request" }>, known: Pending | undefined): void {
    const { connection } = this
    // Refusing would cost a request too, so a flood is dropped.
    if (this.running.size >= MAX_RUNNING || this.running.has(id)) return
    const owner = known ?? this.onlyCandidate(method)
    const asker = owner?.asker ?? connection.nobody
    const running: Running = { owner, isPing: method === "ping" }
    const outcome = running.isPing ? Effect.succeed({}) : answer(connection, asker, method, params)
    const work = (asker.context ? Effect.setContext(outcome, asker.context) : outcome).pipe(
      Effect.tapError((failure) => this.report(failure)),
      Effect.match({ onSuccess: (result) => ({ result }), onFailure: ({ error }) => ({ error }) }),
      Effect.flatMap((reply) => connection.tell({ id, ...reply }, owner?.asker)),
      Effect.ensuring(
        Effect.sync(() => {
          this.running.delete(id)
          if (running.isPing) return
          for (const pending of owner ? [owner] : connection.pending.values()) pending.touch()
        })
      )
    )
    this.running.set(id, running)
    running.fiber = connection.fork(Effect.andThen(Effect.yieldNow, work))
    running.fiber.addObserver(() => this.running.get(id) === running && this.running.delete(id))
  }

  /** With no pool handler and one call in flight, there is nobody else whom the request could mean. */
  private onlyCandidate(method: string): Pending | undefined {
    const { pending, pool } = this.connection
    const name = KINDS.get(method)?.handler
    const [only] = pending.values()
    return name && pending.size === 1 && !pool.settings.handlers?.[name] && only?.asker.handlers?.[name]
      ? only
      : undefined
  }

  private report({ error }: Unanswered): Effect.Effect<void> {
    const { settings, telemetry } = this.connection.pool
    return Effect.sync(() => telemetry.warn(error.message, `${settings.name}: ${error.message}; the server was told.`))
  }
}
