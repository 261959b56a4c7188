/** One call of a toolkit's tool: check the arguments, ask for approval, run the handler, encode its outcome. */
import { randomUUID } from "node:crypto"
import type { CallToolResult, Tool as McpTool } from "@modelcontextprotocol/server"
import { Cause, Context, Effect, Predicate, Schema } from "effect"
import type * as Tool from "effect/ai/Tool"
import type * as Toolkit from "effect/ai/Toolkit"
import type { Params } from "../../../protocol/messages.ts"
import { encoderOf, formOf } from "../../../protocol/toolFormat.ts"
import { type Call, errorResult, type TurnPlan } from "../agent/play.ts"
import { argumentsReaderOf } from "./arguments.ts"
import { duringCall } from "./current.ts"
import { definitionOf } from "./definition.ts"
import * as Results from "./results.ts"

export interface ServedTool {
  readonly definition: McpTool
  /** Fails with the result to give in place of running the tool. */
  readonly plan: (args: Params) => Effect.Effect<TurnPlan, CallToolResult>
}

const NO_FORM = { type: "object", properties: {} } as const

/** Gives the result that refuses the call, or nothing if it may run. */
const refusalOf = Effect.fnUntraced(function* (tool: Tool.Any, call: Call, args: Params, params: unknown, id: string) {
  const { name, needsApproval } = tool
  const need = Predicate.isFunction(needsApproval)
    ? needsApproval(params, { toolCallId: id, messages: [] })
    : needsApproval
  if (!(Effect.isEffect(need) ? yield* need : need)) return undefined
  const message = `Allow the tool ${JSON.stringify(name)} to run with these arguments?\n${JSON.stringify(args)}`
  return yield* Effect.match(call.elicit({ message, requestedSchema: NO_FORM }), {
    onSuccess: ({ action }) =>
      action === "accept" ? undefined : errorResult(`The user did not approve, so the tool ${name} did not run.`),
    onFailure: (error) => errorResult(`The tool ${name} needs the user's approval, and did not run. ${error.message}`)
  })
})

/** Throws if the tool cannot be served, with the reason. */
export const serveTool = (
  tool: Tool.Any,
  { handler, context }: Tool.Handler<string>,
  server: { readonly name: string; readonly multiTurn: boolean }
): ServedTool => {
  const { name } = tool
  const { multiTurn } = server
  const form = formOf(tool.successSchema)
  const definition = definitionOf(tool, form, multiTurn)
  const readArguments = argumentsReaderOf(tool)
  const [encodeSuccess, encodeFailure] = [encoderOf(tool.successSchema), encoderOf(tool.failureSchema)]
  const isDeclared = Schema.is(tool.failureSchema)

  /** The services of the handlers' layer, under those of the request, as `Toolkit`'s own `handle` has them. */
  const withServices = <A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E> =>
    Effect.updateContext(effect, (own: Context.Context<never>) => Context.merge(context, own))

  const reportDefect = (cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult> => {
    const message = `${server.name}: the tool ${JSON.stringify(name)} failed with a defect, or with a failure or a result that its schemas do not allow.`
    return Effect.as(Effect.logError(message, cause), Results.DEFECT_RESULT)
  }

  const reportFailure = (cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult, unknown> => {
    const failure = Cause.squash(cause)
    if (Cause.hasDies(cause) || !Cause.hasFails(cause) || !isDeclared(failure)) return Effect.failCause(cause)
    return Effect.map(encodeFailure(failure), (json) => Results.failureResult(failure, json))
  }

  const handle = (params: unknown, toolCallId: string): Effect.Effect<CallToolResult, unknown> => {
    let output: Results.ModelOutput | undefined
    const given: Toolkit.HandlerContext<Tool.Any> = {
      toolCallId,
      // MCP has no partial results.
      preliminary: () => Effect.void,
      modelOutput: (parts) =>
        Effect.sync(() => {
          output = parts
        })
    }
    return Effect.matchCauseEffect(Effect.scoped(Effect.suspend(() => handler(params, given))), {
      onFailure: reportFailure,
      onSuccess: (value) =>
        Effect.map(encodeSuccess(value), (json) =>
          Results.successResult(form, json, output ?? tool.toModelOutput?.(value))
        )
    })
  }

  const run = (args: Params, params: unknown, call: Call, onStart?: () => void): Effect.Effect<CallToolResult> => {
    const id = randomUUID()
    const approved = Effect.flatMap(refusalOf(tool, call, args, params, id), (refusal) => {
      if (refusal) return Effect.succeed(refusal)
      onStart?.()
      return handle(params, id)
    })
    return duringCall(call, Effect.catchCause(withServices(approved), reportDefect)).pipe(
      Effect.catch((aborted) => Effect.succeed(errorResult(aborted))),
      Effect.map((result) => (multiTurn ? Results.withConversationId(result, call.conversation.id) : result))
    )
  }

  const plan = Effect.fnUntraced(
    function* (given: Params) {
      const { conversationId: id, ...rest } = given
      const args = multiTurn ? rest : given
      const conversationId = multiTurn ? (id ?? undefined) : undefined
      if (conversationId !== undefined && !Predicate.isString(conversationId)) {
        return yield* Effect.fail("conversationId must be a string")
      }
      const params = yield* withServices(readArguments(args))
      const runWith: TurnPlan["run"] = (call, onStart) => run(args, params, call, onStart)
      return { name, isExclusive: multiTurn, multiTurn, conversationId, run: runWith }
    },
    Effect.mapError((problem) => Results.invalidArgumentsResult(name, problem)),
    Effect.catchDefect((defect) => Effect.flip(reportDefect(Cause.die(defect))))
  )

  return { definition, plan }
}
