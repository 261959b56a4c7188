/** The merged session: which of its calls go to one server, which to all, and which the hub answers itself. */
import { LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Effect, Result } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { identityError, readIdentity } from "../../client/internal/auth/identity.ts"
import type { Operation, Run } from "../../client/internal/call/model.ts"
import { readCallOptions } from "../../client/internal/call/options.ts"
import { type Calls, LISTS } from "../../client/internal/session/methods.ts"
import type { Session } from "../../client/Session.ts"
import type { Params } from "../../protocol/messages.ts"
import type { RequestError, SessionError } from "../../transport/Failures.ts"
import { itemsOf, type ListsParts, mergeList } from "./mergedLists.ts"
import { mapRaw } from "./rawResults.ts"
import type { Readers } from "./readers.ts"
import { shutDown, unknownMethod } from "./refusals.ts"
import { isServer } from "./roster.ts"
import { routeCall, routeSubscription } from "./routedCalls.ts"
import { ServerRouter } from "./routing.ts"
import { targetOf } from "./targets.ts"

export interface MergedParts extends ListsParts {
  readonly readers: Readers
}

const TO_EVERY_SERVER =
  "would go to every server. Put it in that server's entry, give it from the hub's headers, or use hub.server(name)"

/** An identity for all servers at once. */
export const readMergedIdentity = (hubName: string, input: unknown): Result.Result<Identity, RequestError> =>
  readIdentity(input, true).pipe(
    Result.flatMap(({ identity, ownHeaders }) => {
      if (Object.keys(ownHeaders).length > 0) return Result.fail(`an identity's header ${TO_EVERY_SERVER}`)
      if (identity.sessionId !== undefined) return Result.fail("a sessionId is one server's. Use hub.server(name)")
      return Result.succeed(identity)
    }),
    Result.mapError((problem) => identityError(hubName, problem))
  )

const infoOf = ({ settings }: MergedParts): Session.Info => ({
  sessionId: undefined,
  generation: 0,
  revision: LATEST_PROTOCOL_VERSION,
  server: { name: settings.name, version: settings.defaults.clientInfo.version },
  capabilities: {
    tools: { listChanged: true },
    prompts: { listChanged: true },
    resources: { listChanged: true, subscribe: true },
    completions: {}
  },
  instructions: undefined
})

export const mergedCalls = (parts: MergedParts, identity: Identity): Calls => {
  const { settings, directory, pools, readers } = parts
  const { name } = settings
  const router = new ServerRouter(parts, identity)
  // A stand-in principal: without one, `readCallOptions` would refuse credentials itself, and advise giving a principal.
  const anybody = { identity: { principal: "anybody" }, ownHeaders: {} }

  /** A model chooses the tool, and so the server, so a credential must not go with any call. */
  const refusalOf = ({ kind }: Operation, options: unknown): RequestError | undefined => {
    if (options === undefined) return undefined
    const read = readCallOptions(name, options, anybody, kind === "tool" || kind === "raw")
    if (Result.isFailure(read)) return read.failure
    return read.success.credentials && identityError(name, `a call's credential ${TO_EVERY_SERVER}`)
  }

  /** It opens no session, and fails only if every open one does. */
  const notifyOpen = Effect.fnUntraced(function* (operation: Operation, options: unknown) {
    const servers = (yield* directory.rosterOf(identity.principal)).filter(isServer)
    const open = servers.filter((server) => pools.peek(server)?.hasOpenSession(identity))
    const sent = yield* Effect.forEach(
      open,
      (server) => Effect.result(pools.use(server, (pool) => router.callsOf(pool).run(operation, options))),
      { concurrency: "unbounded" }
    )
    if (sent[0] && sent.every(Result.isFailure)) yield* Effect.fromResult(sent[0])
  })

  const request = (operation: Operation, options: unknown): Effect.Effect<Params, SessionError> => {
    const { method, params } = operation
    const target = targetOf(method, params)
    if (target) return routeCall(name, router, target, operation, options)
    if (method === "ping") return Effect.succeed({})
    const list = LISTS.find((each) => each.method === method)
    if (!list) return Effect.fail(unknownMethod(name, method))
    return mergeList(parts, router, list, options).pipe(
      Effect.flatMap((merged) => itemsOf(parts, merged)),
      Effect.map((items) => ({ [list.field]: items }))
    )
  }

  const answer = (operation: Operation, options: unknown): Effect.Effect<unknown, SessionError> => {
    switch (operation.kind) {
      case "info":
        return Effect.succeed(infoOf(parts))
      case "ping":
        return Effect.void
      case "notify":
        return notifyOpen(operation, options)
      case "list":
        return Effect.flatMap(mergeList(parts, router, operation, options), (merged) => itemsOf(parts, merged))
      case "raw":
        return mapRaw(name, options, (plain) => request(operation, plain))
      default:
        return request(operation, options)
    }
  }

  const run = (operation: Operation, options?: unknown): Effect.Effect<unknown, SessionError> =>
    Effect.suspend(() => {
      const refusal = pools.isShutdown ? shutDown(name) : refusalOf(operation, options)
      return refusal ? Effect.fail(refusal) : answer(operation, options)
    })

  return {
    run: run as Run,
    notifications: readers.stream(identity, directory, pools),
    subscribe: (uri) => routeSubscription(name, router, uri)
  }
}
