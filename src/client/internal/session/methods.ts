/** The methods of a `Session`: each checks its arguments, and describes its call as an `Operation`. */
import { Effect, Predicate, Stream } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { SpecType } from "../../../protocol/specTypes.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import { LIST_TOOLS, type ListOperation, type Operation, type Run } from "../call/model.ts"
import { startTask, taskOf } from "../tasks/handles.ts"

const LIST_RESOURCES: ListOperation = {
  kind: "list",
  method: "resources/list",
  type: "ListResourcesResult",
  field: "resources",
  idFields: ["uri"],
  capability: "resources"
}

const LIST_TEMPLATES: ListOperation = {
  kind: "list",
  method: "resources/templates/list",
  type: "ListResourceTemplatesResult",
  field: "resourceTemplates",
  idFields: ["name", "uriTemplate"]
}

export const LIST_PROMPTS: ListOperation = {
  kind: "list",
  method: "prompts/list",
  type: "ListPromptsResult",
  field: "prompts",
  idFields: ["name"],
  capability: "prompts"
}

export const LISTS: ReadonlyArray<ListOperation> = [LIST_TOOLS, LIST_RESOURCES, LIST_TEMPLATES, LIST_PROMPTS]

const read = (method: string, type: SpecType, params: Params): Operation => ({ kind: "read", method, type, params })

const isParams = (params: unknown): params is Params | undefined => params === undefined || Predicate.isObject(params)
const isName = (name: unknown): name is string => typeof name === "string" && name !== ""
const isMethod = (method: unknown): method is string => isName(method) && /^[\x21-\x7e]{1,256}$/.test(method)
const isRequest = (method: unknown): boolean =>
  isMethod(method) && method !== "initialize" && !method.startsWith("notifications/")
const isNotification = (method: unknown): boolean =>
  isMethod(method) && !/^(initialize|notifications\/(initialized|cancelled))$/.test(method)

/** What is behind the methods of a `Session`. Its arguments have been checked. */
export interface Calls extends Pick<Session, "notifications" | "subscribe"> {
  readonly run: Run
}

export const failingCalls = (error: SessionError): Calls => ({
  run: () => Effect.fail(error),
  notifications: Stream.fail(error),
  subscribe: () => Stream.fail(error)
})

export const makeSession = (poolName: string, { run, notifications, subscribe }: Calls): Session => {
  const refuse = (problem: string): Effect.Effect<never, RequestError> =>
    Effect.fail(new RequestError({ reason: "arguments", message: `${poolName}: ${problem}.` }))

  return {
    callTool: ((name: string, args?: Params, options?: unknown) =>
      isName(name) && isParams(args)
        ? run({ kind: "tool", method: "tools/call", params: { name, arguments: args ?? {} } }, options)
        : refuse("callTool takes the tool's name, and then its arguments as an object")) as Session["callTool"],
    startTask: ((name: string, args?: Params, options?: unknown) =>
      isName(name) && isParams(args)
        ? startTask(poolName, run, { name, arguments: args ?? {} }, options)
        : refuse("startTask takes the tool's name, and then its arguments as an object")) as Session["startTask"],
    task: ((id: string, options?: unknown) =>
      taskOf(
        poolName,
        isName(id) ? run : () => refuse("task takes a task's id as a string"),
        id,
        options
      )) as Session["task"],
    listTools: (options) => run(LIST_TOOLS, options),
    listResources: (options) => run(LIST_RESOURCES, options),
    listResourceTemplates: (options) => run(LIST_TEMPLATES, options),
    listPrompts: (options) => run(LIST_PROMPTS, options),
    readResource: (uri, options) =>
      isName(uri)
        ? run(read("resources/read", "ReadResourceResult", { uri }), options)
        : refuse("readResource takes a URI as a string"),
    getPrompt: (name, args, options) =>
      isName(name) && isParams(args)
        ? run(read("prompts/get", "GetPromptResult", { name, arguments: args }), options)
        : refuse("getPrompt takes the prompt's name, and then its arguments as an object"),
    complete: (params, options) =>
      Predicate.isObject(params)
        ? run(read("completion/complete", "CompleteResult", params), options)
        : refuse("complete takes an object with ref and argument"),
    ping: (options) => run({ kind: "ping", method: "ping" }, options),
    request: ((method: string, params?: Params, options?: unknown) =>
      isRequest(method) && isParams(params)
        ? run({ kind: "raw", method, params }, options)
        : refuse(
            "request takes a method of up to 256 visible ASCII characters, not initialize or a notification, and then its params as an object"
          )) as Session["request"],
    notify: (method, params, options) =>
      isNotification(method) && isParams(params)
        ? run({ kind: "notify", method, params }, options)
        : refuse(
            "notify takes a method of up to 256 visible ASCII characters, not one that the pool sends itself, and then its params as an object"
          ),
    notifications,
    subscribe: (uri) => (isName(uri) ? subscribe(uri) : Stream.fromEffect(refuse("subscribe takes a URI as a string"))),
    info: run({ kind: "info", method: "" })
  }
}
