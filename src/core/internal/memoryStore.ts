import { Clock, Duration, Effect, Option } from "effect"
import { type InvalidConfig, StoreError } from "../Errors.ts"
import type { SessionStore } from "../SessionStore.ts"
import * as Opt from "./options.ts"

interface Row {
  readonly id: string
  value: string
  version: string
  deadline: number
  claimed: boolean
}

export const make = Effect.fnUntraced(function* (
  options: unknown
): Effect.fn.Return<SessionStore.Service, InvalidConfig> {
  const { capacity } = yield* Opt.read("SessionStore", { capacity: Opt.withDefault(Opt.count(), 1_000_000) }, options)
  const clock = yield* Clock.Clock
  const spaces = new Map<string, Map<string, Row>>()
  let size = 0
  let versions = 0

  const after = (timeToLive: Duration.Input): number => clock.currentTimeMillisUnsafe() + Duration.toMillis(timeToLive)
  const rows = (space: string): Array<Row> => [...(spaces.get(space)?.values() ?? [])]
  const find = ({ space, id }: SessionStore.Key): Row | undefined => spaces.get(space)?.get(id)
  const matching = (key: SessionStore.Key & { readonly version: string }): Row | undefined => {
    const row = find(key)
    return row?.version === key.version ? row : undefined
  }
  const revise = (row: Row, timeToLive: Duration.Input): string => {
    row.version = String(++versions)
    row.deadline = after(timeToLive)
    return row.version
  }
  const toRecord = ({ deadline, ...row }: Row): SessionStore.Record => ({ ...row, expired: deadline <= after(0) })

  return {
    durable: false,
    read: (key) => Effect.sync(() => Option.map(Option.fromUndefinedOr(find(key)), toRecord)),
    create: ({ space, id, value, timeToLive }) =>
      Effect.suspend(() => {
        if (find({ space, id })) return Effect.succeedNone
        if (size >= capacity) {
          const message = `The memory store holds its limit of ${capacity} records. Raise its capacity.`
          return Effect.fail(new StoreError({ reason: "limit", message }))
        }
        const row: Row = { id, value, version: "", deadline: 0, claimed: false }
        spaces.set(space, (spaces.get(space) ?? new Map<string, Row>()).set(id, row))
        size++
        return Effect.succeedSome(revise(row, timeToLive))
      }),
    write: (input) =>
      Effect.sync(() => {
        const row = matching(input)
        if (!row) return Option.none()
        row.value = input.value
        return Option.some(revise(row, input.timeToLive))
      }),
    remove: (input) =>
      Effect.sync(() => {
        if (!matching(input)) return false
        spaces.get(input.space)?.delete(input.id)
        size--
        return true
      }),
    extend: (input) =>
      Effect.sync(() => {
        const row = matching(input)
        if (row) row.deadline = Math.max(row.deadline, after(input.timeToLive))
        return row !== undefined
      }),
    claim: ({ space, limit, timeToLive }) =>
      Effect.sync(() => {
        const now = after(0)
        const due = rows(space).filter((row) => row.deadline <= now)
        return due
          .sort((a, b) => a.deadline - b.deadline)
          .slice(0, limit)
          .map((row) => {
            row.claimed = true
            revise(row, timeToLive)
            return toRecord(row)
          })
      }),
    list: ({ space, prefix, after = "", limit }) =>
      Effect.sync(() =>
        rows(space)
          .filter((row) => row.id.startsWith(prefix) && row.id > after)
          .sort((a, b) => (a.id < b.id ? -1 : 1))
          .slice(0, limit)
          .map(toRecord)
      )
  }
})
