/** JSON-RPC messages as the SDK types them, and the responses that the host gives in a handler's place. */
import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse, RequestId } from "@modelcontextprotocol/server"
import { Code, type RpcError } from "../../../protocol/messages.ts"

export const TASK_METHODS: ReadonlyArray<string> = ["tasks/get", "tasks/update", "tasks/cancel"]

export const isRequest = (message: JSONRPCMessage): message is JSONRPCRequest => "method" in message && "id" in message

export const isResponse = (message: JSONRPCMessage): message is JSONRPCResponse => !("method" in message)

/** The id of the request that this message cancels, if it is a cancellation. */
export const cancelledBy = (message: JSONRPCMessage): RequestId | undefined =>
  "method" in message && message.method === "notifications/cancelled"
    ? (message.params?.requestId as RequestId | undefined)
    : undefined

/** The token that this message reports on, if it is progress. */
export const progressTokenOf = (message: JSONRPCMessage): unknown =>
  "method" in message && message.method === "notifications/progress" ? message.params?.progressToken : undefined

/** Whether this request reads, answers or cancels a task that is running already. */
export const isAboutTask = (message: JSONRPCMessage): boolean =>
  isRequest(message) && (TASK_METHODS.includes(message.method) || message.method === "tasks/result")

export const errorResponse = (id: RequestId | undefined, error: RpcError): JSONRPCResponse => ({
  jsonrpc: "2.0",
  id,
  error
})

/** Replaces a response that could not be serialized. */
export const unsendable = ({ id }: JSONRPCResponse): JSONRPCResponse =>
  errorResponse(id, { code: Code.internalError, message: "The handler ran, but its result is not JSON." })

/**
 * Answers a request whose handler was stopped. The wording avoids the phrases that clients take for a lost session or a
 * failed connection, since they would then send the request again.
 */
export const cutOff = (id: RequestId, reason: string): JSONRPCResponse =>
  errorResponse(id, {
    code: Code.internalError,
    message: `The server stopped this call (${reason}) before it had finished. It may have run.`,
    data: { _tag: "OutcomeUnknown", reason }
  })
