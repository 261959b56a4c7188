/** One call of a toolkit's tool: check the arguments, ask for approval, run the handler, encode its outcome. */
import { randomUUID } from "node:crypto"
import type { CallToolResult, Tool as McpTool } from "@modelcontextprotocol/server"
import { Cause, Context, Effect, type JsonSchema, Predicate, Schema } from "effect"
import type * as Tool from "effect/ai/Tool"
import type * as Toolkit from "effect/ai/Toolkit"
import type { Params } from "../../../protocol/messages.ts"
import { decoderOf, encoderOf, formOf } from "../../../protocol/toolFormat.ts"
import { visibleJson } from "../../../protocol/visibleJson.ts"
import { type Call, continueWith, errorResult, nextTurnOf, type TurnPlan } from "../turn/play.ts"
import { argumentsReaderOf } from "./arguments.ts"
import { duringCall } from "./current.ts"
import { definitionOf } from "./definition.ts"
import { nullDropperOf } from "./nulls.ts"
import * as Results from "./results.ts"

export interface ServedTool {
  readonly definition: McpTool
  /** Fails with the result to give in place of running the tool. */
  readonly plan: (args: Params) => Effect.Effect<TurnPlan, CallToolResult>
}

const NO_FORM = { type: "object", properties: {} } as const

/** One call whose arguments have been checked. */
interface Checked {
  readonly id: string
  readonly args: Params
  readonly params: unknown
}

const needsApproval = ({ needsApproval: given }: Tool.Any, { id, params }: Checked): Effect.Effect<boolean> =>
  Effect.suspend(() => {
    const need = Predicate.isFunction(given) ? given(params, { toolCallId: id, messages: [] }) : given
    return Effect.isEffect(need) ? need : Effect.succeed(Boolean(need))
  })

/** What the handler will get, as JSON. For a schema that only decodes, it is the arguments that the schema knows. */
const shownArguments = (
  { parametersSchema }: Tool.Any,
  { args, params }: Checked,
  inputSchema: JsonSchema.JsonSchema
) =>
  Effect.catch(encoderOf(parametersSchema)(params), () =>
    decoderOf(Schema.toEncoded(Schema.toCodecJson(parametersSchema)))(nullDropperOf(inputSchema)(args))
  )

/** Asks the user. Gives the result that refuses the call, or nothing if it may run. */
const refusalOf = (name: string, shown: unknown, call: Call): Effect.Effect<CallToolResult | undefined> => {
  const message = `Allow the tool ${visibleJson(name)} to run with these arguments?\n${visibleJson(shown)}`
  return Effect.match(call.elicit({ message, requestedSchema: NO_FORM }), {
    onSuccess: ({ action }) =>
      action === "accept" ? undefined : errorResult(`The user did not approve, so the tool ${name} did not run.`),
    onFailure: (error) => errorResult(`The tool ${name} needs the user's approval, and did not run. ${error.message}`)
  })
}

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
  const readArguments = argumentsReaderOf(tool, definition.inputSchema)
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
        Effect.flatMap(encodeSuccess(value), (json) =>
          // `definitionOf` refuses a property of that name, but cannot see the members of a record.
          multiTurn && form === "object" && Predicate.hasProperty(json, "conversationId")
            ? Effect.die(new TypeError("With multiTurn, a result may not have a member conversationId."))
            : Effect.succeed(Results.successResult(form, json, output ?? tool.toModelOutput?.(value)))
        )
    })
  }

  /** A call that needs no approval is neither refused nor approved: the need may depend on state that changes. */
  const approvalOf = Effect.fnUntraced(function* (checked: Checked, call: Call) {
    if (!(yield* needsApproval(tool, checked))) return { refusal: undefined, isApproved: false }
    const refusal = yield* refusalOf(name, yield* shownArguments(tool, checked, definition.inputSchema), call)
    return { refusal, isApproved: !refusal }
  })

  const run = Effect.fnUntraced(function* (checked: Checked, isApproved: boolean, call: Call, onStart?: () => void) {
    const refusal = isApproved || !tool.needsApproval ? undefined : (yield* approvalOf(checked, call)).refusal
    if (refusal) return refusal
    onStart?.()
    return yield* handle(checked.params, checked.id)
  })

  const resultOf = (call: Call, work: Effect.Effect<CallToolResult, unknown>): Effect.Effect<CallToolResult> =>
    duringCall(call, Effect.catchCause(withServices(work), reportDefect)).pipe(
      Effect.catch((aborted) => Effect.succeed(errorResult(aborted))),
      Effect.map((result) =>
        multiTurn && !nextTurnOf(result) ? Results.withConversationId(result, call.conversation.id) : result
      )
    )

  const plan = Effect.fnUntraced(
    function* (given: Params) {
      const { conversationId: id, ...rest } = given
      const args = multiTurn ? rest : given
      const conversationId = multiTurn ? (id ?? undefined) : undefined
      if (conversationId !== undefined && !Predicate.isString(conversationId)) {
        return yield* Effect.fail("conversationId must be a string")
      }
      const params = yield* withServices(readArguments(args))
      const checked = { id: randomUUID(), args, params }
      const turn = (isApproved: boolean): TurnPlan => ({
        name,
        isExclusive: multiTurn,
        multiTurn,
        conversationId,
        run: (call, onStart) => resultOf(call, run(checked, isApproved, call, onStart))
      })
      if (!conversationId || !tool.needsApproval) return turn(false)
      // A question that its caller has given up on stays open, so it must not hold a lock that other calls wait for.
      const beforeLock: TurnPlan["run"] = (call) =>
        resultOf(
          call,
          Effect.map(approvalOf(checked, call), ({ refusal, isApproved }) => refusal ?? continueWith(turn(isApproved)))
        )
      return { ...turn(false), isExclusive: false, run: beforeLock }
    },
    Effect.mapError((problem) => Results.invalidArgumentsResult(name, problem)),
    Effect.catchDefect((defect) => Effect.flip(reportDefect(Cause.die(defect))))
  )

  return { definition, plan }
}
