/** What a proxy remembers of one client, so that a fresh session with a server can take the place of a lost one. */
import { Effect } from "effect"
import { parseJson, stringifyJson } from "../../protocol/json.ts"
import type { Params } from "../../protocol/messages.ts"
import type { StoredRecord } from "../../server/internal/records/storedRecord.ts"

/** It is stored as JSON, and replicas of different releases read it: members may be added, and none changed. */
interface Remembered {
  /** The parameters of the client's `initialize`. */
  readonly initialize?: Params
  /** The revision that it was given in answer. */
  readonly revision?: string
  readonly logLevel?: string
  /** By the name of a server's pool. */
  readonly servers?: Readonly<Record<string, OfServer>>
}

interface OfServer {
  /** The `fingerprint` of the last session that the client used there. */
  readonly session?: string
  /** The server's own URIs. */
  readonly subscriptions?: ReadonlyArray<string>
}

const decode = (text: string): Remembered => parseJson(text) as Remembered

const ofServer = ({ servers = {} }: Remembered, server: string): OfServer =>
  (Object.hasOwn(servers, server) && servers[server]) || {}

/** With a `record` in a store, changes are saved in it, and those of other replicas are seen once the host has read them. */
export class Memory {
  /** Of `current`, roughly, in bytes. */
  size = 0
  private readonly record: StoredRecord | undefined
  private value: Remembered = {}
  /** The record's text when `value` last matched it. */
  private text: string | undefined
  private unsaved = 0

  constructor(record?: StoredRecord) {
    this.record = record
    this.catchUp()
  }

  get current(): Remembered {
    this.catchUp()
    return this.value
  }

  of(server: string): OfServer {
    return ofServer(this.current, server)
  }

  /** The change holds here at once. If the store is away, which the host logs, other replicas do not learn of it. */
  update(change: (before: Remembered) => Remembered): Effect.Effect<void> {
    this.value = change(this.current)
    this.size = JSON.stringify(this.value).length
    const { record } = this
    if (!record?.policy.isShared) return Effect.void
    const saved = record.save((stored) => ({
      ...stored,
      relayed: stringifyJson(change(stored.relayed === undefined ? {} : decode(stored.relayed)))
    }))
    return Effect.acquireUseRelease(
      Effect.sync(() => this.unsaved++),
      // `text` is forgotten, or `catchUp` would miss it if another replica changed the record back to that text.
      () =>
        Effect.ignore(
          Effect.map(saved, () => {
            this.text = undefined
          })
        ),
      () => Effect.sync(() => this.unsaved--)
    )
  }

  updateServer(server: string, change: (before: OfServer) => OfServer): Effect.Effect<void> {
    return this.update((remembered) => {
      const before = ofServer(remembered, server)
      const { servers, ...rest } = remembered
      return { ...rest, servers: { ...servers, [server]: { ...before, ...change(before) } } }
    })
  }

  private catchUp(): void {
    const text = this.record?.value.relayed
    // While a change is on its way, the record lacks it.
    if (text === undefined || text === this.text || this.unsaved > 0) return
    this.text = text
    this.value = decode(text)
    this.size = text.length
  }
}
