/** What `Conversations.make` is built from, in both APIs: `data` on its way through a schema, and the current conversation. */
import { Context, Effect, Predicate, Schema } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"

/** A conversation as the host knows it, or with its `data` decoded. */
interface Untyped {
  readonly id: string
  readonly principal: string | undefined
  readonly data: unknown
  readonly value?: unknown
}

type Callback = (conversation: Untyped) => Effect.Effect<unknown, unknown>

/** Options as a program without types may give them. The host refuses the bad ones, by name. */
interface UntypedOptions {
  readonly data?: unknown
  readonly create?: unknown
  readonly open?: unknown
  readonly delete?: unknown
}

/** The conversation of the handler that is running. A reference, so that reading it requires no service. */
export const CurrentConversation = Context.Reference<Untyped | undefined>("mcp-sessions/CurrentConversation", {
  defaultValue: () => undefined
})

const codecOf = ({ data }: UntypedOptions): Schema.Codec<unknown, unknown> | undefined =>
  Schema.isSchema(data) ? Schema.toCodecJson(data as Schema.Codec<unknown, unknown>) : undefined

/** JSON has no `undefined`, and a schema that allows it reads it from `null`. */
const decoderOf = (codec: Schema.Codec<unknown, unknown>) => {
  const decode = Schema.decodeUnknownEffect(codec)
  return (conversation: Untyped): Effect.Effect<Untyped, Schema.SchemaError> =>
    Effect.map(decode(conversation.data ?? null), (data) => ({ ...conversation, data }))
}

/** Replaces a callback, and leaves anything else as it is. */
const wrap = (given: unknown, around: (callback: Callback) => Callback): unknown =>
  Predicate.isFunction(given) ? around((conversation) => runCallback(() => given(conversation))) : given

/** The same callbacks for the host, which knows only JSON: `create` encodes by the schema, and the others decode. */
export const withSchema = (options: UntypedOptions): UntypedOptions => {
  const codec = codecOf(options)
  if (!codec) return options
  const { data: _, ...rest } = options
  const [encode, decode] = [Schema.encodeUnknownEffect(codec), decoderOf(codec)]
  // Data that an earlier schema wrote must not keep its conversation from being deleted for ever.
  const decodeIfPossible = (orphan: Untyped): Effect.Effect<Untyped> => {
    if (orphan.data === undefined) return Effect.succeed(orphan)
    const warning = Effect.logWarning("The data of a conversation does not fit its schema, so delete is given none.")
    return Effect.catch(decode(orphan), () => Effect.as(warning, { ...orphan, data: undefined }))
  }
  return {
    ...rest,
    create: wrap(rest.create, (create) => (fresh) => Effect.flatMap(create(fresh), (data) => encode(data))),
    open: wrap(rest.open, (open) => (stored) => Effect.flatMap(decode(stored), open)),
    delete: wrap(rest.delete, (remove) => (orphan) => Effect.flatMap(decodeIfPossible(orphan), remove))
  }
}

const NOT_HOSTED = "current needs a handler of a host that was given these conversations."

/** Gives a handler's conversation with its `data` decoded. Any other input is a mistake in the program, and a defect. */
export const viewOf = (options: UntypedOptions): ((conversation: Untyped | undefined) => Effect.Effect<Untyped>) => {
  const codec = codecOf(options)
  const decode = codec ? decoderOf(codec) : Effect.succeed<Untyped>
  return (conversation) => {
    if (!conversation || (options.open && !("value" in conversation))) return Effect.die(new TypeError(NOT_HOSTED))
    const { id, principal, data, value } = conversation
    return Effect.orDie(decode({ id, principal, data, value }))
  }
}

/** `current` is not enumerable, so that the host does not take it for an unknown option. */
export const withCurrent = (callbacks: UntypedOptions, current: unknown): unknown =>
  Object.defineProperty({ ...callbacks }, "current", { value: current })
