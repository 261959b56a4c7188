/** Go writes an empty map as `null`, and PHP as `[]`. The protocol's schemas refuse both, though the meaning is plain. */
import { Predicate } from "effect"

/** The member of each method's `params` that must be an object, and that a client may well have nothing to put in. */
const OBJECT_MEMBERS: ReadonlyMap<unknown, string> = new Map([
  ["initialize", "capabilities"],
  ["tools/call", "arguments"],
  ["prompts/get", "arguments"]
])

const isEmpty = (value: unknown): boolean => value === null || (Array.isArray(value) && value.length === 0)

const isList = (method: unknown): boolean => Predicate.isString(method) && method.endsWith("/list")

const without = (object: Record<string, unknown>, name: string): Record<string, unknown> => {
  const { [name]: _, ...rest } = object
  return rest
}

const mendMessage = (message: unknown): unknown => {
  if (!Predicate.isObject(message)) return message
  if (isEmpty(message.params)) return without(message, "params")
  if (!Predicate.isObject(message.params)) return message
  let params: Record<string, unknown> = message.params
  const member = OBJECT_MEMBERS.get(message.method)
  if (member && isEmpty(params[member])) params = { ...params, [member]: {} }
  if (isEmpty(params._meta)) params = without(params, "_meta")
  if (params.cursor === null && isList(message.method)) params = without(params, "cursor")
  return params === message.params ? message : { ...message, params }
}

/** A message or a batch, with such members as the protocol has them. `body` is not changed: it may be a middleware's. */
export const mendEmptyMembers = (body: unknown): unknown =>
  Array.isArray(body) ? body.map(mendMessage) : mendMessage(body)
