/** Asks all of an identity's servers for a list at once, and merges what comes in time. */
import { Effect, Result, Struct } from "effect"
import type { ListOperation } from "../../client/internal/call/model.ts"
import type { InvalidConfig } from "../../core/Errors.ts"
import type { Warn } from "../../core/internal/warnings.ts"
import type { Params } from "../../protocol/messages.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { joinName, type Names } from "./names.ts"
import { HUB_ADVICE, leftOut, shutDown } from "./refusals.ts"
import { translating } from "./relayed.ts"
import { renameItem } from "./renaming.ts"
import { isServer, type Roster } from "./roster.ts"
import { type RoutingParts, type ServerRouter, timeoutOf } from "./routing.ts"
import type { Server } from "./server.ts"

interface MergedList {
  readonly items: Array<Params>
  readonly unavailable: Array<{ readonly server: string; readonly error: SessionError | InvalidConfig }>
  /** Whether there were servers, and none of them answered. */
  readonly hasFailed: boolean
}

export interface ListsParts extends RoutingParts {
  readonly warn: Warn
}

/** Each item under its merged name. Where a name is also another's rewritten one, the item that has it as its own wins. */
export const byMergedName = (
  names: Names,
  field: string,
  items: ReadonlyArray<Params>
): Map<unknown, readonly [own: Params, merged: Params]> => {
  const named = new Map<unknown, readonly [Params, Params]>()
  const isNamed = field === "tools" || field === "prompts"
  for (const own of items) {
    const merged = renameItem(names, field, own)
    const id = isNamed ? merged.name : own
    if (!named.has(id) || id === joinName(names, own.name as string)) named.set(id, [own, merged])
  }
  return named
}

/** A list that outlasts its caller keeps only what shapes the request and its session. */
export const listOptionsOf = (options: unknown): object =>
  Struct.pick((options ?? {}) as Params, ["headers", "meta", "handlers"])

export const mergeList = (
  { settings, directory, pools }: ListsParts,
  router: ServerRouter,
  operation: ListOperation,
  options: unknown
): Effect.Effect<MergedList, SessionError> => {
  const { identity } = router
  const listOf = (server: Server, patience: number): Effect.Effect<Array<Params>, SessionError> =>
    Effect.contextWith((services) =>
      pools.use(server, (pool) => {
        const listed = router.callsOf(pool).run<Array<Params>>(operation, listOptionsOf(options))
        const list = Effect.setContext(pool.during(translating(server, listed)), services)
        return pool.absences.list({ identity, operation, list }, patience)
      })
    )

  const merge = Effect.fnUntraced(function* (roster: Roster, rest: unknown) {
    const patience = Math.min(settings.listTimeout, timeoutOf(rest) ?? Infinity)
    const answers = yield* Effect.forEach(
      roster,
      (member): Effect.Effect<Result.Result<Array<Params>, SessionError | InvalidConfig>> =>
        isServer(member) ? Effect.result(listOf(member, patience)) : Effect.succeed(Result.fail(member.error)),
      { concurrency: "unbounded" }
    )
    if (pools.isShutdown) return yield* shutDown(settings.name)
    const merged: MergedList = {
      items: [],
      unavailable: [],
      hasFailed: roster.length > 0 && answers.every(Result.isFailure)
    }
    answers.forEach((answer, at) => {
      const member = roster[at] as Names
      if (Result.isFailure(answer)) merged.unavailable.push({ server: member.name, error: answer.failure })
      else
        for (const [, item] of byMergedName(member, operation.field, answer.success).values()) merged.items.push(item)
    })
    return merged
  })

  return router.inTime(options, router.now(), (limited, rest) =>
    Effect.flatMap(limited(directory.rosterOf(identity.principal)), (roster) => merge(roster, rest()))
  )
}

/** The items for a `Session`, which has no place for what is left out, and so warns of it. */
export const itemsOf = (
  { settings, warn }: ListsParts,
  { items, unavailable, hasFailed }: MergedList
): Effect.Effect<Array<Params>, SessionError> => {
  const [first] = unavailable
  if (first && hasFailed) return Effect.fail(first.error._tag === "InvalidConfig" ? leftOut(first.error) : first.error)
  if (first) {
    const names = JSON.stringify(unavailable.slice(0, 10).map(({ server }) => server.slice(0, 100)))
    warn(
      "unavailable",
      `${settings.name}: a list leaves out ${names}. ${HUB_ADVICE.askWhyLeftOut} ${first.error.message}`
    )
  }
  return Effect.succeed(items)
}
