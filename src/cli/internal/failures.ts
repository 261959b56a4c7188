/** How a command fails. Each message names the cause and the cure, in one line. */
import { Data } from "effect"

/** The command was called wrongly, and exits with 2. */
export class UsageError extends Data.TaggedError("UsageError")<{ readonly message: string }> {}

export const usage = (message: string): UsageError => new UsageError({ message })

/** The command could not do its work, and exits with 1. */
export class CommandError extends Data.TaggedError("CommandError")<{ readonly message: string }> {}

export const failure = (message: string): CommandError => new CommandError({ message })
