/**
 * The SDK's `TasksExtension` in a hosted server. By itself it knows nothing of the host's principal, and its tasks
 * outlive the request whose conversation they work on.
 */
import type { AuthInfo, JSONRPCRequest, Result, Server, ServerContext } from "@modelcontextprotocol/server"
import { CLIENT_CAPABILITIES_META_KEY } from "@modelcontextprotocol/server"
import { Clock, Effect, Fiber, Number as Num, Predicate } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Code } from "../../../protocol/messages.ts"
import { TASKS_EXTENSION } from "../../../protocol/tasks.ts"
import { TASK_METHODS } from "../backend/messages.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import { coreOf, type SdkServer } from "./sdkCopies.ts"

const FIRST_POLL = 50
/** The bounds on a task's own `pollIntervalMs`. */
const POLL_INTERVAL = { minimum: 250, maximum: 5000 }
const POLL_TIMEOUT = 30_000
const NO_AUTH: AuthInfo = { token: "", clientId: "", scopes: [] }

/** A `Server`, with a member that the SDK keeps for its subclasses. */
interface WithHandlers {
  _getRequestHandler(method: string): ((request: JSONRPCRequest, context: ServerContext) => Promise<Result>) | undefined
}

/** Whether both sides have the extension. Its `setup` may be async, so this is asked for each request. */
const usesTasks = (server: Server, { mcpReq }: ServerContext): boolean => {
  const declared: unknown = (mcpReq.envelope as Record<string, unknown> | undefined)?.[CLIENT_CAPABILITIES_META_KEY]
  const isDeclared =
    Predicate.hasProperty(declared, "extensions") && Predicate.hasProperty(declared.extensions, TASKS_EXTENSION)
  return isDeclared && Predicate.hasProperty(server.getCapabilities().extensions, TASKS_EXTENSION)
}

/** The extension takes a task's owner from `clientId` and `extra.sub`, and without `authInfo` shows it to everyone. */
const withOwner = (context: ServerContext, principal: string | undefined): ServerContext => {
  if (principal === undefined) return context
  const given = context.http?.authInfo ?? NO_AUTH
  return { ...context, http: { ...context.http, authInfo: { ...given, extra: { ...given.extra, sub: principal } } } }
}

const isRunning = ({ status }: Result): boolean => status === "working" || status === "input_required"

const isUnknownTask = (error: unknown): boolean =>
  Predicate.hasProperty(error, "code") && error.code === Code.invalidParams

/**
 * Waits until a task has ended or expired. The extension announces neither, and the client may never ask, so the host
 * polls. A task with no time to live is given up once `poll` has failed for `patience`.
 */
const untilEnded = Effect.fnUntraced(function* (
  started: Result,
  poll: Effect.Effect<Result, unknown>,
  patience: number
) {
  const startedAt = yield* Clock.currentTimeMillis
  let [task, seenAt] = [started, startedAt]
  for (let polls = 1; isRunning(task); polls++) {
    const { ttlMs, pollIntervalMs } = task
    const left = (Predicate.isNumber(ttlMs) ? startedAt + ttlMs : seenAt + patience) - (yield* Clock.currentTimeMillis)
    if (left <= 0) return
    const interval = Num.clamp(Predicate.isNumber(pollIntervalMs) ? pollIntervalMs : Infinity, POLL_INTERVAL)
    yield* Effect.sleep(Math.min(backoff(polls, interval, FIRST_POLL), left))
    const polled = yield* Effect.result(Effect.timeout(poll, POLL_TIMEOUT))
    if (polled._tag === "Success") [task, seenAt] = [polled.success, yield* Clock.currentTimeMillis]
    else if (isUnknownTask(polled.failure)) return
  }
})

/** Makes a server's tasks those of the session's principal, and keeps the session in use while one of them runs. */
type AdoptTasks = (hosted: SdkServer, session: HostedSession) => void

export const makeAdoptTasks = (patience: number, supervisor: Supervisor): AdoptTasks => {
  /** A factory may give one server again and again. Its middleware is added once, and looks up the latest session. */
  const sessions = new WeakMap<Server, HostedSession>()

  const keepSessionFor = (task: Result, context: ServerContext, server: Server, session: HostedSession): void => {
    const get = (server as unknown as WithHandlers)._getRequestHandler("tasks/get")
    if (!get || session.closedError) return
    const request = {
      jsonrpc: "2.0",
      id: context.mcpReq.id,
      method: "tasks/get",
      params: { taskId: task.taskId }
    } as const
    const poll = runCallback(() => get(request, { ...context, mcpReq: { ...context.mcpReq, method: request.method } }))
    const [endUse, endTask] = [session.beginUse(), session.requests.beginTask()]
    Fiber.runIn(supervisor.fork("task watch", untilEnded(task, poll, patience)), session.scope).addObserver(() => {
      endTask()
      endUse()
    })
  }

  const addMiddleware = (server: Server, method: string): void => {
    server.use(method, async (request, context, next) => {
      const session = sessions.get(server)
      if (!session || !usesTasks(server, context)) return next(request, context)
      const result = await next(request, withOwner(context, session.principal))
      if (method === "tools/call" && result.resultType === "task") keepSessionFor(result, context, server, session)
      return result
    })
  }

  return (hosted, session) => {
    const server = coreOf(hosted)
    // Earlier releases of 2.x have neither middleware nor extensions.
    if (!Predicate.isFunction(server.use)) return
    if (!sessions.has(server)) for (const method of ["tools/call", ...TASK_METHODS]) addMiddleware(server, method)
    sessions.set(server, session)
  }
}
