/** What every store implements. Users know these types as members of `SessionStore`. */
import type { Duration, Effect, Option } from "effect"
import type { StoreError } from "../../Errors.ts"

/** Records of different spaces never meet. A space holds the format version, the role, and whose records they are. */
export interface Key {
  readonly space: string
  readonly id: string
}

export interface Record {
  readonly id: string
  readonly value: string
  /** Opaque, and never repeated for a key: not even after it was removed and created again. */
  readonly version: string
  readonly expired: boolean
  /** Whether it has ever been claimed. */
  readonly claimed: boolean
}

/** What `createStamped` did, and the state of the store right after it. */
export interface Stamp {
  /** As `create` gives it. */
  readonly version: Option.Option<string>
  /** The value of the record `witness`. */
  readonly witness: Option.Option<string>
  /** The store's clock, in epoch milliseconds. */
  readonly time: number
  /** Any text that changes when the store may have lost data, such as after a failover. */
  readonly epoch?: string | undefined
  /** Set by a `lossless` store whose settings do not protect this write. */
  readonly mayBeLost?: boolean | undefined
}

export interface Service {
  /** Whether records outlive this process. */
  readonly durable: boolean
  /**
   * Declares that no acknowledged write is ever lost, or missed by a later read, unless `epoch` changes or all records go.
   * Only then does a host's `replay` say that a request did not run. Default: false.
   */
  readonly lossless?: boolean | undefined
  /**
   * `create`, and then a `read` of the id `witness` in the same space, in one trip. Without it `replay` makes two, and uses
   * the host's clock.
   */
  readonly createStamped?:
    | ((
        input: Key & { readonly value: string; readonly timeToLive: Duration.Input; readonly witness: string }
      ) => Effect.Effect<Stamp, StoreError>)
    | undefined
  /**
   * `create`, and then `extend` of a record in another space, in one trip. Nobody may see the extension before the new
   * record. With it, a host's call on an open session takes two trips, not four.
   */
  readonly createAndExtend?:
    | ((input: {
        readonly create: Parameters<Service["create"]>[0]
        readonly extend: Parameters<Service["extend"]>[0]
      }) => Effect.Effect<{ readonly version: Option.Option<string>; readonly extended: boolean }, StoreError>)
    | undefined
  readonly read: (key: Key) => Effect.Effect<Option.Option<Record>, StoreError>
  /** Creates the record if it is absent, and gives its version. An expired record is not absent. */
  readonly create: (
    input: Key & { readonly value: string; readonly timeToLive: Duration.Input }
  ) => Effect.Effect<Option.Option<string>, StoreError>
  /** Replaces the value and the deadline if the version matches, and gives the new version. */
  readonly write: (
    input: Key & { readonly version: string; readonly value: string; readonly timeToLive: Duration.Input }
  ) => Effect.Effect<Option.Option<string>, StoreError>
  /** Removes the record if the version matches. */
  readonly remove: (input: Key & { readonly version: string }) => Effect.Effect<boolean, StoreError>
  /** Moves the deadline later, never earlier, if the version matches. The version stays. */
  readonly extend: (
    input: Key & { readonly version: string; readonly timeToLive: Duration.Input }
  ) => Effect.Effect<boolean, StoreError>
  /**
   * Takes up to `limit` expired records, the longest expired first. Each is marked `claimed` and gets a new version
   * and a deadline `timeToLive` away, so nobody else can claim it until that has passed.
   */
  readonly claim: (input: {
    readonly space: string
    readonly limit: number
    readonly timeToLive: Duration.Input
  }) => Effect.Effect<ReadonlyArray<Record>, StoreError>
  /** Up to `limit` records whose id starts with `prefix` and sorts after `after`, in order of id. */
  readonly list: (input: {
    readonly space: string
    readonly prefix: string
    readonly after?: string | undefined
    readonly limit: number
  }) => Effect.Effect<ReadonlyArray<Record>, StoreError>
}
