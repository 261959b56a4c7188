/** The MCP methods of tasks, in either form. A host and a fake put them in front of their other methods. */
import { type CallToolResult, CLIENT_CAPABILITIES_META_KEY, type Result, type Tool } from "@modelcontextprotocol/server"
import { Effect, type Fiber, Predicate, Record, Schedule, type Schema } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import { toData } from "../../../core/internal/store/recordFormat.ts"
import { Code, type Params, type RpcError } from "../../../protocol/messages.ts"
import { hasTasksExtension, RELATED_TASK_KEY, TASKS_EXTENSION } from "../../../protocol/tasks.ts"
import { HostError } from "../../HostError.ts"
import type { Question } from "../../Turn.ts"
import { isTransient } from "../failures.ts"
import { withId } from "../turn/elicitation.ts"
import { forEra } from "../turn/eras.ts"
import type { TaskOptions, TaskPolicy } from "./options.ts"
import type { Task, Tasks } from "./tasks.ts"
import { detailsOf, handleOf, isHandle, summaryOf } from "./wire.ts"

/** The sender of one request. */
export interface TaskClient {
  readonly principal: string | undefined
  readonly isModern: boolean
  /** In revision 2025-11-25: sends it a request on this one's stream, if it can be asked. */
  readonly ask:
    | ((request: { readonly method: string; readonly params: Params }) => Effect.Effect<unknown, unknown>)
    | undefined
  /** The request was turned away, and may be sent again. */
  readonly onRetryable: (error: HostError) => void
  readonly isRetryable: () => boolean
}

type Answer<A = Result> = Effect.Effect<A, RpcError>
type Work<A = Result> = Effect.Effect<A, RpcError | HostError>
type Method = (tasks: Tasks, client: TaskClient, taskId: string, params: Params) => Work

/** How often `tasks/result` reads a task that may be running on another replica. */
const READ_INTERVAL = { first: 50, longest: 1000 }

const invalid = (message: string): Answer<never> => Effect.fail({ code: Code.invalidParams, message })

/** Someone else's task gets the same words as one that never was. */
const UNKNOWN = invalid("Task not found")

const NEEDS_EXTENSION: Answer<never> = Effect.fail({
  code: Code.missingCapability,
  message: `The request must declare the extension ${TASKS_EXTENSION}.`,
  data: { requiredCapabilities: { extensions: { [TASKS_EXTENSION]: {} } } }
})

const known = (found: Effect.Effect<Task | undefined, HostError>): Work<Task> =>
  Effect.flatMap(found, (task) => (task ? Effect.succeed(task) : UNKNOWN))

/** The result of a task that has ended, if it has completed. */
const collected = (tasks: Tasks, { principal }: TaskClient, task: Task): Work<CallToolResult | undefined> =>
  Effect.tap(tasks.collect(principal, task), (result) =>
    !result && task.record.status === "completed" ? UNKNOWN : Effect.void
  )

const modernGet: Method = Effect.fnUntraced(function* (tasks, client, taskId) {
  const task = yield* known(tasks.read(client.principal, taskId))
  return detailsOf(task, task.record.status === "working" ? undefined : yield* collected(tasks, client, task))
})

const modernUpdate: Method = (tasks, { principal }, taskId, { inputResponses }) => {
  if (!Predicate.isObject(inputResponses)) return invalid("tasks/update needs inputResponses")
  // An answer that is too large to keep counts as one that is not valid.
  const answers = Record.map(inputResponses, (answer): Schema.Json => toData(answer) ?? null)
  return Effect.as(known(tasks.answer(principal, taskId, answers)), {})
}

/** In this form a result with `isError` makes its task `failed`. */
const legacyGet: Method = Effect.fnUntraced(function* (tasks, { principal }, taskId) {
  const task = yield* known(tasks.read(principal, taskId))
  return { ...summaryOf(task, false), ...(task.record.isError && { status: "failed" }) }
})

const legacyCancel: Method = Effect.fnUntraced(function* (tasks, { principal }, taskId) {
  const task = yield* known(tasks.cancel(principal, taskId))
  if (task.record.status !== "working") return yield* invalid("The task has ended, and cannot be cancelled")
  return summaryOf({ ...task, record: { ...task.record, status: "cancelled", updatedAt: task.readAt } }, false)
})

/** Waits for the task's end, and meanwhile puts its questions to the client. A later request asks the open ones again. */
const legacyResult: Method = Effect.fnUntraced(function* (tasks, client, taskId) {
  const { principal, ask } = client
  const related = { [RELATED_TASK_KEY]: { taskId } }
  const changed = yield* tasks.watch(principal, taskId)
  const asked = new Map<string, Fiber.Fiber<unknown>>()
  for (let reads = 1; ; reads++) {
    changed.closeUnsafe()
    const task = yield* known(tasks.read(principal, taskId))
    const { status, questions = {}, error } = task.record
    if (status !== "working") {
      const result = yield* collected(tasks, client, task)
      if (result) return { ...forEra(result, false), _meta: { ...result._meta, ...related } }
      return yield* error ? Effect.fail(error) : invalid("The task was cancelled, and has no result")
    }
    for (const [key, fiber] of asked) if (!(key in questions) && asked.delete(key)) fiber.interruptUnsafe()
    for (const [key, { method, params }] of Object.entries(questions)) {
      if (!ask || asked.has(key)) continue
      const question: Params = withId(params as Question)
      const put = ask({ method, params: { ...question, _meta: { ...(question._meta as Params), ...related } } }).pipe(
        // The client's own error ends the question. A stream that is gone leaves it open.
        Effect.catchIf(
          (failure) => Predicate.hasProperty(failure, "code") && Predicate.isNumber(failure.code),
          () => Effect.succeed(null)
        ),
        Effect.flatMap((answer) =>
          Effect.retry(
            tasks.answer(principal, taskId, { [key]: toData(answer) ?? null }),
            Schedule.spaced(READ_INTERVAL.longest)
          )
        )
      )
      asked.set(key, yield* Effect.forkScoped(Effect.ignore(put)))
    }
    yield* Effect.timeoutOption(changed.await, backoff(reads, READ_INTERVAL.longest, READ_INTERVAL.first))
  }
}, Effect.scoped)

const MODERN = new Map<string, Method>([
  ["tasks/get", modernGet],
  ["tasks/update", modernUpdate],
  ["tasks/cancel", (tasks, { principal }, taskId) => Effect.as(known(tasks.cancel(principal, taskId)), {})]
])

const LEGACY = new Map<string, Method>([
  ["tasks/get", legacyGet],
  ["tasks/result", legacyResult],
  ["tasks/cancel", legacyCancel]
])

const declaresExtension = ({ _meta }: Params): boolean =>
  Predicate.isObject(_meta) && hasTasksExtension(_meta[CLIENT_CAPABILITIES_META_KEY])

const asRpc = <A>(client: TaskClient, work: Work<A>, isAboutTask = false): Answer<A> =>
  Effect.mapError(work, (error) => {
    if (!(error instanceof HostError)) return error
    if (isTransient(error)) client.onRetryable(error)
    // Where no 503 can be sent, as on a stream that has begun, a bare error would be taken for the task's own.
    const data = { _tag: "OutcomeUnknown", reason: error.reason }
    return { code: Code.internalError, message: error.message, ...(isAboutTask && { data }) }
  })

type Others = (asTask?: TaskOptions) => Answer | undefined

const callTool = (
  tasks: Tasks,
  policy: TaskPolicy,
  params: Params,
  client: TaskClient,
  others: Others
): ReturnType<Others> => {
  const options = policy(params.name)
  if (client.isModern) {
    if (declaresExtension(params)) return others(options)
    return options?.isRequired ? NEEDS_EXTENSION : others()
  }
  const refuse = (message: string): Answer<never> => Effect.fail({ code: Code.methodNotFound, message })
  if (!Predicate.isObject(params.task))
    return options?.isRequired ? refuse("The tool must be called as a task") : others()
  if (!options) return refuse("The tool cannot be called as a task, and did not run")
  // This form has no plain answer to such a call, so a refusal, as of its arguments, becomes a task that has ended.
  const asHandle = (result: Result): Answer => {
    if (isHandle(result) || client.isRetryable()) return Effect.succeed(result)
    const started = tasks.start(client.principal, options, undefined, ({ begin }) =>
      Effect.as(begin, result as CallToolResult)
    )
    return asRpc(
      client,
      Effect.map(started, (task) => handleOf(task, false))
    )
  }
  const answer = others(options)
  return answer && Effect.flatMap(answer, asHandle)
}

const withSupport = (policy: TaskPolicy, { tools, ...rest }: Result): Result => ({
  ...rest,
  tools: (tools as ReadonlyArray<Tool>).map((tool) => {
    const options = policy(tool.name)
    return options ? { ...tool, execution: { taskSupport: options.isRequired ? "required" : "optional" } } : tool
  })
})

/** `others` answers what is no method of tasks. It is given the options with which a tool call is to run as one. */
export const answerWithTasks = (
  tasks: Tasks,
  policy: TaskPolicy,
  { method, params = {} }: { readonly method: string; readonly params?: Params | undefined },
  client: TaskClient,
  others: Others
): Answer | undefined => {
  if (method === "tools/call") return callTool(tasks, policy, params, client, others)
  const own = (client.isModern ? MODERN : LEGACY).get(method)
  if (!own) {
    const answer = others()
    const isList = method === "tools/list" && !client.isModern
    return answer && isList ? Effect.map(answer, (list) => withSupport(policy, list)) : answer
  }
  if (client.isModern && !declaresExtension(params)) return NEEDS_EXTENSION
  const { taskId } = params
  return Predicate.isString(taskId)
    ? asRpc(client, own(tasks, client, taskId, params), true)
    : invalid(`${method} needs a taskId`)
}
