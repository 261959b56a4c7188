/** The servers that the scenarios of the tasks extension describe. */
import { acceptedContent, inputRequired, McpServer } from "@modelcontextprotocol/server"
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks"
import { Effect, Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"
import { ToolkitServer } from "mcp-sessions/server"
import { text } from "./content.ts"

const success = Schema.String

const Jobs = Toolkit.make(
  Tool.make("greet", { parameters: Schema.Struct({ name: Schema.String }), success }),
  Tool.make("slow_compute", { parameters: Schema.Struct({ seconds: Schema.Finite }), success }),
  Tool.make("failing_job", { success, failure: Schema.String }),
  Tool.make("protocol_error_job", { success }),
  Tool.make("confirm_delete", { parameters: Schema.Struct({ filename: Schema.String }), success }),
  Tool.make("multi_input", { success })
)

const requestedSchema = {
  type: "object",
  properties: { confirm: { type: "boolean" }, name: { type: "string" } }
} as const

const ask = (message: string): Effect.Effect<string> =>
  Effect.flatMap(ToolkitServer.current, ({ elicit }) =>
    Effect.match(elicit({ message, requestedSchema }), {
      onSuccess: ({ action }) => action,
      onFailure: ({ reason }) => reason
    })
  )

/** The host's own tasks. */
export const jobs = ToolkitServer.make({
  name: "jobs",
  toolkit: Jobs,
  task: { timeToLive: "1 minute", tools: Object.keys(Jobs.tools).filter((name) => name !== "greet") }
})

export const jobHandlers = Jobs.toLayer({
  greet: ({ name }) => Effect.succeed(`Hello, ${name}!`),
  slow_compute: ({ seconds }) => Effect.as(Effect.sleep(seconds * 1000), "Computed."),
  failing_job: () => Effect.fail("The job failed."),
  protocol_error_job: () => Effect.die("The job crashed."),
  confirm_delete: ({ filename }) => ask(`Delete ${filename}?`),
  multi_input: () => Effect.map(Effect.all([ask("One?"), ask("Two?")], { concurrency: 2 }), String)
})

export const sdkTasks = new InMemoryTaskStore()

/** The host's own tasks are never required, and start before any question. The SDK's extension has both. */
export const requiredJobs = (): McpServer => {
  const tasks = new TasksExtension(sdkTasks, { defaultPollIntervalMs: 100 })
  const server = new McpServer({ name: "required-jobs", version: "1.0.0" }, { extensions: [tasks] })
  server.registerTool("failing_job", {}, async (context) => {
    const task = await tasks.create(context)
    await sdkTasks.handle(task.taskId).complete({ content: [text("The job failed.")], isError: true })
    return task
  })
  server.registerTool("test_tool_with_task", {}, async (context) => {
    const answer = acceptedContent(context.mcpReq.inputResponses, "user_name")
    const question = inputRequired.elicit({ message: "What is your name?", requestedSchema })
    if (!answer) return inputRequired({ inputRequests: { user_name: question } })
    const task = await tasks.create(context)
    await sdkTasks.handle(task.taskId).complete({ content: [text(`Hello, ${answer.name}!`)] })
    return task
  })
  return server
}
