/** Which server a request to the merged session is for, and what it says in that server's own terms. Pure. */
import { Predicate } from "effect"
import type { Params } from "../../protocol/messages.ts"

/** The member of a request that names its server. */
export interface NamedItem {
  readonly what: "tool" | "prompt" | "resource" | "task"
  /** The merged name, URI or task id, as the caller gave it. */
  readonly merged: unknown
  /** The request's params, with the server's own name for it. */
  readonly withOwn: (own: string) => Params
}

const inMember =
  (what: NamedItem["what"], member: string) =>
  (params: Params): NamedItem => ({ what, merged: params[member], withOwn: (own) => ({ ...params, [member]: own }) })

const prompt = inMember("prompt", "name")
const resource = inMember("resource", "uri")
const task = inMember("task", "taskId")

const completion = (params: Params): NamedItem => {
  const ref = Predicate.isObject(params.ref) ? params.ref : {}
  const target = ref.type === "ref/resource" ? resource(ref) : prompt(ref)
  return { ...target, withOwn: (own) => ({ ...params, ref: target.withOwn(own) }) }
}

const TARGETS: ReadonlyMap<string, (params: Params) => NamedItem> = new Map([
  ["tools/call", inMember("tool", "name")],
  ["prompts/get", prompt],
  ["completion/complete", completion],
  ["resources/read", resource],
  ["resources/subscribe", resource],
  ["resources/unsubscribe", resource],
  ["tasks/get", task],
  ["tasks/result", task],
  ["tasks/update", task],
  ["tasks/cancel", task]
])

/** Nothing, for a method that names no server. */
export const targetOf = (method: string, params: Params = {}): NamedItem | undefined => TARGETS.get(method)?.(params)
