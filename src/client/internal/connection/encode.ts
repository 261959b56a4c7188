/** Turns a method and its parameters into the body and headers of a request. */

import { Predicate, Result } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { stringifyJson } from "../../../protocol/json.ts"
import { exceeds, type Id, type Params } from "../../../protocol/messages.ts"
import { CLIENT_CAPABILITIES_META_KEY, LOG_LEVEL_META_KEY } from "../../../protocol/metaKeys.ts"
import { envelope, type Mirrors, mirroredHeaders } from "../../../protocol/modern.ts"
import { TASKS_EXTENSION } from "../../../protocol/tasks.ts"
import { RequestError } from "../../../transport/Failures.ts"
import type { Settings } from "../settings.ts"
import type { RequestContext } from "./context.ts"
import { capabilitiesOf } from "./handlers.ts"

export interface EncodedRequest {
  readonly id: Id
  readonly method: string
  readonly body: string
  readonly headers: HeaderMap
}

/** Marks the parameters of a call whose task the pool will follow. As a symbol, it is not sent. */
export const FOLLOWS_TASK = Symbol("follows task")

/** The `_meta` that revision 2026-07-28 wants on every message. */
export const envelopeOf = (settings: Settings, { handlers, peer }: RequestContext): Params =>
  peer?.envelope ?? envelope(settings.clientInfo, capabilitiesOf(settings, handlers))

const withTasksExtension = (declared: unknown): Params => {
  const { extensions, ...rest } = declared as Params
  return { ...rest, extensions: { [TASKS_EXTENSION]: {}, ...(extensions as Params | undefined) } }
}

/** `modern` is given for revision 2026-07-28. */
export const encodeRequest = (
  settings: Settings,
  id: Id,
  method: string,
  given: Params | undefined,
  context: RequestContext,
  modern: { readonly mirrors: Mirrors | undefined } | undefined
): Result.Result<EncodedRequest, RequestError> => {
  const { name, maxMessageSize } = settings
  // A tool is always asked for progress, which keeps a long call from timing out. A proxy's client decides for itself.
  const wantsProgress = context.peer
    ? Predicate.hasProperty(given?._meta, "progressToken")
    : method === "tools/call" || context.onProgress !== undefined
  let params = given
  if (modern || wantsProgress || context.meta) {
    const own = given?._meta as Params
    const _meta: Record<string, unknown> = { ...context.meta, ...own, ...(modern && envelopeOf(settings, context)) }
    if (modern && ((given && FOLLOWS_TASK in given) || (!context.peer && method.startsWith("tasks/")))) {
      _meta[CLIENT_CAPABILITIES_META_KEY] = withTasksExtension(_meta[CLIENT_CAPABILITIES_META_KEY] ?? {})
    }
    if (modern && settings.logLevel) _meta[LOG_LEVEL_META_KEY] ??= settings.logLevel
    if (wantsProgress) _meta.progressToken = id
    // On Node 20, a member that is new after a leading spread costs a hidden class each time.
    params = given && "_meta" in given ? { ...given, _meta } : { _meta, ...given }
  }
  let body: string
  try {
    body = stringifyJson({ jsonrpc: "2.0", id, method, params })
  } catch {
    const message = `${name}: the arguments or meta cannot be written as JSON. Remove cycles and BigInt values.`
    return Result.fail(new RequestError({ reason: "arguments", message }))
  }
  if (exceeds(body, maxMessageSize)) {
    const message = `${name}: the request exceeds ${maxMessageSize} bytes. Send less, or raise maxMessageSize.`
    return Result.fail(new RequestError({ reason: "too-large", message }))
  }
  const ofPeer = method === "tools/call" ? context.peer?.paramHeaders : undefined
  const headers = modern
    ? Object.assign({}, context.headers, ofPeer, mirroredHeaders(method, given, ofPeer ? undefined : modern.mirrors))
    : context.headers
  return Result.succeed({ id, method, body, headers })
}
