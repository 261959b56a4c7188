/** The fake's tasks. They are the host's own, on memory. */
import type { CallToolResult, Progress } from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import { Code } from "../../protocol/messages.ts"
import { NOT_FOUND } from "../../server/internal/backend/answers.ts"
import { whenAborted } from "../../server/internal/failures.ts"
import { answerWithTasks, type TaskClient } from "../../server/internal/tasks/methods.ts"
import { policyOf, type TaskOptions, type TaskPolicy } from "../../server/internal/tasks/options.ts"
import type { RunningTask } from "../../server/internal/tasks/runningTask.ts"
import { makeTasks, type Tasks } from "../../server/internal/tasks/tasks.ts"
import { handleOf } from "../../server/internal/tasks/wire.ts"
import type { Answer } from "../../server/internal/turn/direct.ts"
import { errorResult } from "../../server/internal/turn/play.ts"
import type { ToolCall } from "./call.ts"
import type { FakeConversation } from "./conversations.ts"

const DEFAULT_TIME_TO_LIVE = 3_600_000

const SETTINGS = {
  name: "FakeServer",
  capacity: Infinity,
  maxSessionsPerPrincipal: Infinity,
  drainTimeout: 0,
  reaper: { holdTimeToLive: 15_000 }
}

/** The rest of the fake, for one request. */
interface Serving {
  readonly isModern: boolean
  readonly policy: TaskPolicy
  readonly conversation: FakeConversation
  readonly answerPlainly: (call: ToolCall) => Answer
}

/** The same call, with its progress, questions and cancellation going by way of the task. */
const within = (task: RunningTask, { request, meta }: ToolCall): ToolCall => ({
  request,
  signal: task.controller.signal,
  meta: { ...meta, progressToken: "task" },
  notify: ({ params }) => task.setProgress(params as Progress),
  ask: (method, params) =>
    Effect.filterOrFail(
      task.ask(method, params),
      (answer) => answer !== null,
      () => ({ code: Code.internalError, message: "The client gave no answer." })
    )
})

export class FakeTasks {
  readonly options: TaskOptions | undefined
  private readonly tasks: Tasks
  /** This count is used as the principal of every task, so that tasks from before a restart are unknown. */
  private restarts = 0

  private constructor(options: TaskOptions | undefined, tasks: Tasks) {
    this.options = options
    this.tasks = tasks
  }

  static make(options: TaskOptions | undefined, supervisor: Supervisor): Effect.Effect<FakeTasks, never, Scope.Scope> {
    return Effect.map(makeTasks(SETTINGS, undefined, supervisor), (tasks) => new FakeTasks(options, tasks))
  }

  /** A tool's own `taskSupport` goes before the option. */
  optionsFor(tool: unknown, taskSupport: string | undefined): ReturnType<TaskPolicy> {
    if (taskSupport === undefined) return this.options && policyOf(this.options)(tool)
    const { timeToLive = DEFAULT_TIME_TO_LIVE } = this.options ?? {}
    return taskSupport === "forbidden" ? undefined : { timeToLive, isRequired: taskSupport === "required" }
  }

  forget(): void {
    this.restarts++
    this.tasks.stopAll()
  }

  answer(call: ToolCall, serving: Serving): Answer {
    const { isModern, policy, answerPlainly } = serving
    const client: TaskClient = {
      principal: String(this.restarts),
      isModern,
      ask: ({ method, params }) => call.ask(method, params),
      onRetryable: () => {},
      isRetryable: () => false
    }
    const others = (asTask?: TaskOptions): Answer => (asTask ? this.start(call, asTask, serving) : answerPlainly(call))
    return answerWithTasks(this.tasks, policy, call.request.record, client, others) ?? Effect.fail(NOT_FOUND)
  }

  private start(call: ToolCall, options: TaskOptions, { isModern, conversation, answerPlainly }: Serving): Answer {
    const started = this.tasks.start(String(this.restarts), options, call.signal, (task) => {
      const release = conversation.keep()
      const answer = Effect.suspend(() => answerPlainly(within(task, call)))
      const result = Effect.catch(answer as Answer<CallToolResult>, (error) => Effect.succeed(errorResult(error)))
      const run = Effect.andThen(task.begin, Effect.raceFirst(result, whenAborted(task.controller.signal)))
      return Effect.ensuring(run, Effect.sync(release))
    })
    return Effect.mapBoth(started, {
      onSuccess: (task) => handleOf(task, isModern),
      onFailure: ({ message }) => ({ code: Code.internalError, message })
    })
  }
}
