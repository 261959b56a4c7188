import { Predicate } from "effect"
import { QUESTION_KINDS, QUESTIONS } from "../../client/internal/connection/handlers.ts"
import { Code, type RpcError } from "../../protocol/messages.ts"

/** What a server gets in place of an answer, if its question needs a capability that the client has not declared. */
export const refusalOfQuestion = (method: string, capabilities: unknown): RpcError | undefined => {
  const kind = QUESTION_KINDS.find((each) => QUESTIONS[each].method === method)
  if (kind === undefined || Predicate.hasProperty(capabilities, kind)) return undefined
  return { code: Code.methodNotFound, message: `The client does not support ${kind}` }
}
