/** The option `task` of an agent, a toolkit or a fake. */
import { Option, Predicate, Result } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import * as Opt from "../../../core/internal/options.ts"

export interface TaskOptions {
  /** In whole milliseconds. */
  readonly timeToLive: number
  /** Absent if every tool runs as a task. */
  readonly tools?: ReadonlyArray<string> | undefined
}

/** How a tool runs as a task, or nothing if it does not. Only a fake's tool may require it. */
export type TaskPolicy = (tool: unknown) => (TaskOptions & { readonly isRequired?: boolean }) | undefined

const MAX_TIME_TO_LIVE = 365 * 24 * 3_600_000

const timeToLive: Opt.Field<number> = {
  expected: 'a duration above zero and of at most 365 days, such as "1 hour"',
  read: (input) =>
    Opt.positiveMillis.read(input).pipe(
      Option.filter((millis) => millis <= MAX_TIME_TO_LIVE),
      Option.map(Math.ceil)
    )
}

export const taskField = Opt.optional(Opt.field<unknown>("an object, such as { timeToLive: … }", Predicate.isObject))

/** `names` are those of the server's tools, where they cannot change. */
export const readTaskOptions = (
  subject: string,
  given: unknown,
  names: ReadonlyArray<string> | undefined
): Result.Result<TaskOptions | undefined, InvalidConfig> => {
  if (given === undefined) return Result.succeed(undefined)
  return Result.flatMap(Opt.parse(subject, { timeToLive, tools: Opt.optional(Opt.texts) }, given, "task."), (task) => {
    const unknown = names && task.tools?.find((name) => !names.includes(name))
    if (unknown === undefined) return Result.succeed(task)
    return Result.fail(
      Opt.invalid(subject, "task.tools", `a list of the server's own tools, which ${JSON.stringify(unknown)} is not`)
    )
  })
}

export const policyOf =
  (options: TaskOptions): TaskPolicy =>
  (tool) =>
    !options.tools || options.tools.includes(tool as string) ? options : undefined

/** The `server` options that have `task`. Any other host keeps no tasks, and does not look for expired ones. */
export const serversWithTasks = new WeakSet<object>()

export const hasTasks = (settings: object): boolean =>
  Predicate.hasProperty(settings, "server") && serversWithTasks.has(settings.server as object)
