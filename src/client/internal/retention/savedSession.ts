/** A pool's stored records, format 1. A change that an older release cannot read needs a new format and a migration. */
import { createHash } from "node:crypto"
import { Result, Schema } from "effect"
import * as RecordFormat from "../../../core/internal/store/recordFormat.ts"
import { FIELD_VALUE } from "../../../protocol/headers.ts"
import { isSpec } from "../../../protocol/specTypes.ts"
import type { Resumable } from "../../../transport/internal/channel.ts"
import type { Handshake } from "../connection/handshakeAnswers.ts"
import { KeyTerms } from "../replay/keys.ts"

export interface SavedSession extends Resumable {
  readonly handshake: Handshake
  /** Epoch milliseconds. */
  readonly openedAt: number
}

const HeaderText = Schema.String.check(Schema.isPattern(FIELD_VALUE))
const spec = (is: (input: unknown) => boolean) => Schema.Unknown.check(Schema.makeFilter(is))

const format = RecordFormat.make<object>(
  1,
  Schema.Struct({
    format: Schema.Literal(1),
    sessionId: HeaderText.check(Schema.isNonEmpty()),
    openedAt: Schema.Finite,
    handshake: Schema.Struct({
      revision: HeaderText,
      server: Schema.optional(spec(isSpec("Implementation"))),
      capabilities: spec(isSpec("ServerCapabilities")),
      instructions: Schema.optional(Schema.String),
      replay: Schema.optional(KeyTerms)
    }),
    cookies: Schema.Array(
      Schema.Struct({
        name: HeaderText,
        value: HeaderText,
        expires: Schema.optional(Schema.Finite),
        path: Schema.optional(Schema.String),
        secure: Schema.optional(Schema.Boolean)
      })
    )
  })
)

export const encodeSaved = ({ sessionId, openedAt, handshake, cookies }: SavedSession): string =>
  format.encode({ sessionId, openedAt, handshake: { ...handshake, answer: undefined }, cookies })

/** `undefined` for a record that is corrupt, or of a newer format. */
export const decodeSaved = (value: string): SavedSession | undefined =>
  Result.getOrUndefined(format.decode(value)) as SavedSession | undefined

const digest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 32)

export const spaceOf = (url: string, namespace: string | undefined): string =>
  `v1:pool:${digest(JSON.stringify([url, namespace]))}`

/** What the ids of all of a principal's records start with. */
export const recordPrefixOf = (principal: string | undefined): string => `${digest(JSON.stringify([principal]))}.`

export const recordIdOf = (principal: string | undefined, key: string): string =>
  recordPrefixOf(principal) + digest(key)
