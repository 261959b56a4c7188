import { Clock, type Duration, Effect, Option } from "effect"
import { type InvalidConfig, StoreError } from "../../Errors.ts"
import { DeadlineHeap, type Entry } from "../deadlineHeap.ts"
import * as Opt from "../options.ts"
import type * as Contract from "./contract.ts"
import { checkSize, toCount, toMillis } from "./limits.ts"

/** Every row is in both `rows` and `deadlines`, and a space without rows is dropped. */
interface Space {
  readonly rows: Map<string, Row>
  readonly deadlines: DeadlineHeap<Row>
}

interface Row extends Entry {
  readonly space: Space
  readonly id: string
  value: string
  version: string
  deadline: number
  claimed: boolean
}

export const make = Effect.fnUntraced(function* (options: unknown): Effect.fn.Return<Contract.Service, InvalidConfig> {
  const { capacity } = yield* Opt.read("SessionStore", { capacity: Opt.withDefault(Opt.count(), 1_000_000) }, options)
  const clock = yield* Clock.Clock
  const spaces = new Map<string, Space>()
  let size = 0
  let versions = 0

  const now = (): number => clock.currentTimeMillisUnsafe()
  const after = (timeToLive: Duration.Input): number => now() + toMillis(timeToLive)
  const find = ({ space, id }: Contract.Key): Row | undefined => spaces.get(space)?.rows.get(id)
  const matching = (key: Contract.Key & { readonly version: string }): Row | undefined => {
    const row = find(key)
    return row?.version === key.version ? row : undefined
  }
  const schedule = (row: Row, deadline: number): void => {
    row.deadline = deadline
    row.space.deadlines.place(row)
  }
  const revise = (row: Row, deadline: number): string => {
    schedule(row, deadline)
    row.version = String(++versions)
    return row.version
  }
  const toRecord = ({ id, value, version, deadline, claimed }: Row): Contract.Record => ({
    id,
    value,
    version,
    expired: deadline <= now(),
    claimed
  })

  const create: Contract.Service["create"] = (input) =>
    Effect.suspend(() => {
      if (find(input)) return Effect.succeedNone
      if (size >= capacity) {
        const message = `The memory store holds its limit of ${capacity} records. Raise its capacity.`
        return Effect.fail(new StoreError({ reason: "limit", message }))
      }
      const deadline = after(input.timeToLive)
      const space = spaces.get(input.space) ?? { rows: new Map(), deadlines: new DeadlineHeap() }
      const { id, value } = input
      const row: Row = { space, id, value, version: "", deadline, position: -1, arrival: 0, claimed: false }
      spaces.set(input.space, space)
      space.rows.set(row.id, row)
      size++
      return Effect.succeedSome(revise(row, deadline))
    })

  return {
    durable: false,
    lossless: true,
    createStamped: (input) =>
      Effect.map(Effect.andThen(checkSize(input), create(input)), (version) => ({
        version,
        witness: Option.fromUndefinedOr(find({ space: input.space, id: input.witness })?.value),
        time: now()
      })),
    read: (key) => Effect.sync(() => Option.map(Option.fromUndefinedOr(find(key)), toRecord)),
    create: (input) => Effect.andThen(checkSize(input), create(input)),
    write: (input) =>
      Effect.map(checkSize(input), () => {
        const row = matching(input)
        if (!row) return Option.none()
        const version = revise(row, after(input.timeToLive))
        row.value = input.value
        return Option.some(version)
      }),
    remove: (input) =>
      Effect.sync(() => {
        const row = matching(input)
        if (!row) return false
        row.space.rows.delete(row.id)
        row.space.deadlines.remove(row)
        if (row.space.rows.size === 0) spaces.delete(input.space)
        size--
        return true
      }),
    extend: (input) =>
      Effect.sync(() => {
        const row = matching(input)
        if (row) schedule(row, Math.max(row.deadline, after(input.timeToLive)))
        return row !== undefined
      }),
    claim: ({ space, limit, timeToLive }) =>
      Effect.sync(() => {
        const deadlines = spaces.get(space)?.deadlines
        const deadline = after(timeToLive)
        const due: Array<Row> = []
        while (due.length < toCount(limit)) {
          const row = deadlines?.takeDue(now())
          if (!row) break
          due.push(row)
        }
        return due.map((row) => {
          row.claimed = true
          revise(row, deadline)
          return toRecord(row)
        })
      }),
    list: ({ space, prefix, after, limit }) =>
      Effect.sync(() =>
        [...(spaces.get(space)?.rows.values() ?? [])]
          .filter(({ id }) => id.startsWith(prefix) && (after === undefined || id > after))
          .sort((a, b) => (a.id < b.id ? -1 : 1))
          .slice(0, toCount(limit))
          .map(toRecord)
      )
  }
})
