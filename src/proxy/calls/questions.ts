import { Predicate } from "effect"
import { QUESTION_KINDS, QUESTIONS } from "../../client/internal/connection/handlers.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"

const unsupported = (what: string): RpcError => ({
  code: Code.methodNotFound,
  message: `The client does not support ${what}`
})

/** What a server gets in place of an answer, if its question needs a capability that the client has not declared. */
export const refusalOfQuestion = (
  method: string,
  params: Params | undefined,
  capabilities: unknown
): RpcError | undefined => {
  const kind = QUESTION_KINDS.find((each) => QUESTIONS[each].method === method)
  if (kind === undefined) return undefined
  if (!Predicate.hasProperty(capabilities, kind)) return unsupported(kind)
  const lacksUrls =
    kind === "elicitation" && params?.mode === "url" && !Predicate.hasProperty(capabilities[kind], "url")
  return lacksUrls ? unsupported("elicitation by URL") : undefined
}
