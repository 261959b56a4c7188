import type {
  JSONRPCMessage,
  JSONRPCRequest,
  JSONRPCResponse,
  MessageExtraInfo,
  RequestId,
  ScopeChallengeHandler,
  Transport,
  TransportSendOptions
} from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { isResponse } from "./messages.ts"

/**
 * The transport that an SDK server is connected to. The SDK's own HTTP transport leaves callers hanging when it closes,
 * keeps an entry for every cancelled call, and builds a web stream for every reply.
 */
export class SdkTransport implements Transport {
  sessionId?: string
  onmessage?: Transport["onmessage"]
  onclose?: () => void
  onerror?: (error: Error) => void
  setProtocolVersion?: (version: string) => void
  /** The server sets these two when it connects. */
  revisions: ReadonlyArray<string> | undefined
  scopeResolver: ScopeChallengeHandler | undefined
  /** Called when the server closes itself. */
  readonly close: () => Promise<void>
  private readonly sendToClient: (message: JSONRPCMessage, relatedId?: RequestId) => void | Promise<void>
  private readonly waiting = new Map<RequestId | undefined, (response: JSONRPCResponse) => void>()

  constructor(sendToClient: SdkTransport["sendToClient"], close: () => void) {
    this.sendToClient = sendToClient
    this.close = async () => close()
  }

  /** Gives the server a request, and waits for its response. */
  request(message: JSONRPCRequest, extra?: MessageExtraInfo): Effect.Effect<JSONRPCResponse> {
    return Effect.callback((resume) => {
      this.waiting.set(message.id, (response) => {
        this.waiting.delete(message.id)
        resume(Effect.succeed(response))
      })
      this.onmessage?.(message, extra)
      return Effect.sync(() => this.waiting.delete(message.id))
    })
  }

  async start(): Promise<void> {}

  async send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if (isResponse(message)) this.waiting.get(message.id)?.(message)
    else await this.sendToClient(message, options?.relatedRequestId)
  }

  setSupportedProtocolVersions(revisions: Array<string>): void {
    this.revisions = revisions
  }

  setScopeChallengeResolver(resolver: ScopeChallengeHandler): void {
    this.scopeResolver = resolver
  }
}
