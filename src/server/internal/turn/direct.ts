/** Backends for a server that the host answers itself, with no SDK server: the handshake and the frame of each era. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import { discovery, NOT_FOUND, type ServerDescription, toModern, unsupportedRevision } from "../backend/answers.ts"
import type { Backend, InboundRequest } from "../backend/backend.ts"
import { errorResponse } from "../backend/messages.ts"
import { type Cancellation, CancellationSource } from "../cancellation.ts"
import { JSON_TYPE } from "../http/refusal.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import { answerWithTasks, type TaskClient } from "../tasks/methods.ts"
import { policyOf, type TaskOptions } from "../tasks/options.ts"
import { withTasks } from "../tasks/wire.ts"
import { elicitationIn, type TurnCaller } from "./caller.ts"
import { SessionClient } from "./sessionClient.ts"

export type Answer<A = Sdk.Result> = Effect.Effect<A, RpcError>

/** A request, and the way to run users' code for it. */
export interface DirectRequest {
  readonly message: Sdk.JSONRPCRequest
  readonly isModern: boolean
  /** Runs `work` in a fiber of its own, which waits for users' code to settle. Interruption aborts the caller's `signal`. */
  readonly detach: <A, E>(work: (caller: TurnCaller) => Effect.Effect<A, E>) => Effect.Effect<A, E>
}

interface DirectServer extends ServerDescription {
  readonly task?: TaskOptions | undefined
  /** Gives nothing for a method that it does not have. */
  readonly answer: (request: DirectRequest) => Answer | undefined
}

const MAX_ISSUES_LENGTH = 8192

export const invalidParams = (message: string): Answer<never> => Effect.fail({ code: Code.invalidParams, message })

export const decode = <A>(schema: Sdk.StandardSchemaV1Sync<unknown, A>, value: unknown, subject: string): Answer<A> => {
  const result = schema["~standard"].validate(value)
  if (!result.issues) return Effect.succeed(result.value)
  return invalidParams(`Invalid ${subject}: ${JSON.stringify(result.issues, null, 2).slice(0, MAX_ISSUES_LENGTH)}`)
}

/** Without `client`, the request is of revision 2026-07-28, and itself says all that is known of its sender. */
const callerOf = (
  session: HostedSession,
  request: InboundRequest,
  client: SessionClient | undefined,
  signal: Cancellation,
  task: TaskOptions | undefined
): TurnCaller => {
  const { _meta, requestState, inputResponses } = request.message.params ?? {}
  return {
    session,
    request,
    signal,
    task,
    _meta,
    authInfo: request.http?.mount.authInfo,
    elicitation: client ? client.elicitation : elicitationIn(_meta),
    notify: (notification) => request.send({ jsonrpc: "2.0", ...notification }),
    era: client?.eraOf(request) ?? { _tag: "Modern", requestState, inputResponses }
  }
}

const requestOf = (
  session: HostedSession,
  request: InboundRequest,
  client: SessionClient | undefined,
  task?: TaskOptions
): DirectRequest => ({
  message: request.message,
  isModern: !client,
  detach: (work) =>
    Effect.callback((resume) => {
      const signal = new CancellationSource()
      const started = Effect.suspend(() => work(callerOf(session, request, client, signal, task)))
      session.supervisor.forkForCaller("handler", started).addObserver(resume)
      return Effect.sync(() => signal.abort())
    })
})

const backendOf = (resultOf: (request: InboundRequest) => Answer, client?: SessionClient): Backend => ({
  answer: (request) =>
    Effect.match(resultOf(request), {
      onSuccess: (result) => ({ jsonrpc: "2.0", id: request.message.id, result }),
      onFailure: (error) => errorResponse(request.message.id, error)
    }),
  accept: (message) => client?.accept(message)
})

export const directBackends = (server: DirectServer) => {
  const { serverInfo, instructions, task } = server
  const capabilities = task ? withTasks(server.capabilities, false) : server.capabilities
  const discovered = discovery(task ? { ...server, capabilities: withTasks(server.capabilities, true) } : server)

  const answerOf = (session: HostedSession, request: InboundRequest, client?: SessionClient): Answer | undefined => {
    const { tasks, principal } = session
    if (!task || !tasks) return server.answer(requestOf(session, request, client))
    const asker: TaskClient = {
      principal,
      isModern: !client,
      ask: client?.elicitation ? client.eraOf(request).send : undefined,
      onRetryable: (error) => {
        request.retryableError = error
      },
      isRetryable: () => request.retryableError !== undefined
    }
    return answerWithTasks(tasks, policyOf(task), request.message, asker, (asTask) =>
      server.answer(requestOf(session, request, client, asTask))
    )
  }

  const initialize = Effect.fnUntraced(function* ({ message }: InboundRequest, client: SessionClient) {
    const { params } = yield* decode(Sdk.specTypeSchemas.InitializeRequest, message, "params for initialize")
    client.elicitation = params.capabilities.elicitation
    const known = Sdk.SUPPORTED_PROTOCOL_VERSIONS.find((revision) => revision === params.protocolVersion)
    const protocolVersion = known ?? Sdk.LATEST_PROTOCOL_VERSION
    return { protocolVersion, capabilities, serverInfo, ...(instructions && { instructions }) }
  })

  const legacyResult = (session: HostedSession, request: InboundRequest, client: SessionClient): Answer => {
    const { method } = request.message
    if (method === "initialize") return initialize(request, client)
    if (method === "ping") return Effect.succeed({})
    return answerOf(session, request, client) ?? Effect.fail(NOT_FOUND)
  }

  const modernResult = (session: HostedSession, request: InboundRequest): Answer => {
    const { method, id } = request.message
    const answer = method === "server/discover" ? Effect.succeed(discovered) : answerOf(session, request)
    if (answer) return Effect.map(answer, (result) => toModern(serverInfo, method, result))
    // In this revision an unknown method also has a status of its own.
    request.http?.reply(404, JSON_TYPE, JSON.stringify(errorResponse(id, NOT_FOUND)))
    return Effect.fail(NOT_FOUND)
  }

  return {
    /** For a session or a stateless POST, up to revision 2025-11-25. */
    legacy: (session: HostedSession): Backend => {
      const client = new SessionClient()
      return backendOf((request) => legacyResult(session, request, client), client)
    },
    /** For a POST of revision 2026-07-28 whose envelope and headers have been checked. */
    modern: (session: HostedSession): Backend => backendOf((request) => modernResult(session, request)),
    /** For a transport, on which each request shows its era by having an envelope or not. */
    either: (session: HostedSession): Backend => {
      const client = new SessionClient()
      return backendOf((request) => {
        const { message } = request
        const { _meta } = message.params ?? {}
        if (!Predicate.hasProperty(_meta, Sdk.PROTOCOL_VERSION_META_KEY)) return legacyResult(session, request, client)
        const route = Sdk.classifyInboundRequest({ httpMethod: "POST", body: message })
        if (route.kind === "reject") return Effect.fail({ code: route.code, message: route.message, data: route.data })
        const revision = _meta[Sdk.PROTOCOL_VERSION_META_KEY]
        return revision === MODERN_REVISION
          ? modernResult(session, request)
          : Effect.fail(unsupportedRevision(revision))
      }, client)
    }
  }
}
