/** The calls of the merged session that go to one server, which their name, URI or task id says. */
import { Effect, Predicate, Stream } from "effect"
import { LIST_TOOLS, type Operation } from "../../client/internal/call/model.ts"
import { LIST_PROMPTS } from "../../client/internal/session/methods.ts"
import type { Session } from "../../client/Session.ts"
import type { Params } from "../../protocol/messages.ts"
import { type SessionError, ToolError } from "../../transport/Failures.ts"
import { byMergedName, listOptionsOf } from "./mergedLists.ts"
import { mayBeRewritten, mergedUri, splitName, splitUri } from "./names.ts"
import { unknownName } from "./refusals.ts"
import { translating } from "./relayed.ts"
import { renameResult } from "./renaming.ts"
import type { Lookup, ServerRouter } from "./routing.ts"
import type { ServerPool } from "./serverPool.ts"
import type { NamedItem } from "./targets.ts"

/** The server that a merged name or URI begins with, and the rest of it. */
const locate = (
  hubName: string,
  router: ServerRouter,
  { what, merged }: Pick<NamedItem, "what" | "merged">
): readonly [Lookup, string] => {
  const unknown: Lookup["orElse"] = () => Effect.fail(unknownName(hubName, what, merged))
  const parts = Predicate.isString(merged) ? (what === "resource" ? splitUri : splitName)(merged) : undefined
  const [head, rest] = parts ?? [undefined, ""]
  if (what !== "resource") return [{ matches: ({ prefix }) => prefix === head, orElse: unknown }, rest]
  // A client that parses a URL puts its scheme in lower case.
  const inLowerCase: Lookup = { matches: ({ scheme }) => scheme.toLowerCase() === head, orElse: unknown }
  return [{ matches: ({ scheme }) => scheme === head, orElse: () => router.find(inLowerCase) }, rest]
}

export const routeCall = (
  hubName: string,
  router: ServerRouter,
  target: NamedItem,
  operation: Operation,
  options: unknown
): Effect.Effect<Params, SessionError> => {
  const { what, merged } = target
  const [lookup, rest] = locate(hubName, router, target)

  const send = (pool: ServerPool, own: string, options: unknown): Effect.Effect<Params, SessionError> => {
    const { server } = pool
    const sent = router.callsOf(pool).run<Params>({ ...operation, params: target.withOwn(own) }, options)
    return Effect.matchEffect(translating(server, sent), {
      onSuccess: (result) => Effect.succeed(renameResult(server, result)),
      onFailure: (error): Effect.Effect<never, SessionError> => {
        if (error._tag !== "ToolError") return Effect.fail(error)
        const result = renameResult(server, error.result) as ToolError["result"]
        const tool = what === "task" ? error.tool : String(merged)
        return Effect.fail(new ToolError({ reason: "tool", message: error.message, tool, result }))
      }
    })
  }

  const listAndSend = (pool: ServerPool, options: unknown): Effect.Effect<Params, SessionError> => {
    const list = what === "tool" ? LIST_TOOLS : LIST_PROMPTS
    const listed = translating(pool.server, router.callsOf(pool).run<Array<Params>>(list, listOptionsOf(options)))
    return router.inTime(options, router.now(), (limited, left) =>
      Effect.flatMap(limited(listed), (items) => {
        const [own] = byMergedName(pool.server, list.field, items).get(merged) ?? []
        return own
          ? send(pool, own.name as string, left(pool))
          : Effect.fail(unknownName(hubName, what, rest, pool.server))
      })
    )
  }

  const needsList = (what === "tool" || what === "prompt") && mayBeRewritten(rest)
  return router.call(lookup, options, needsList ? listAndSend : (pool, options) => send(pool, rest, options))
}

export const routeSubscription = (
  hubName: string,
  router: ServerRouter,
  uri: string
): Stream.Stream<Session.ResourceEvent, SessionError> => {
  const [lookup, own] = locate(hubName, router, { what: "resource", merged: uri })
  return router.stream(lookup, ({ subscribe }, server) =>
    Stream.map(subscribe(own), (event) =>
      event.type === "updated" ? { ...event, uri: mergedUri(server, event.uri) } : event
    )
  )
}
