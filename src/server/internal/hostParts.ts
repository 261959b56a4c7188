/** The parts that all sessions of a host share, whatever serves them. */
import { Effect, type Option } from "effect"
import { Supervisor } from "../../core/internal/supervisor.ts"
import type { SessionStore } from "../../core/SessionStore.ts"
import { makeCreateConversation } from "./conversation/creation.ts"
import { makeConversationValues } from "./conversation/value.ts"
import { makeRecordRepository } from "./records/repository.ts"
import type { CommonSettings } from "./settings.ts"
import { hasTasks } from "./tasks/options.ts"
import { makeTasks } from "./tasks/tasks.ts"
import { makeTelemetry } from "./telemetry.ts"

/** Make the session registries after these, so that every session has closed before the records do. */
export const makeHostParts = Effect.fnUntraced(function* (
  settings: CommonSettings,
  store: Option.Option<SessionStore.Service>
) {
  const supervisor = yield* Supervisor.make(settings.name)
  const telemetry = yield* makeTelemetry(settings.name, supervisor)
  const records = yield* makeRecordRepository(settings, store, supervisor, telemetry)
  const createConversation = makeCreateConversation(settings, records, telemetry)
  const values = makeConversationValues(settings, records, supervisor)
  const tasks = hasTasks(settings) ? yield* makeTasks(settings, records.taskSpace, supervisor) : undefined
  return { records, createConversation, values, tasks, supervisor, telemetry }
})
