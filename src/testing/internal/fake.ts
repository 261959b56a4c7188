import { Effect } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import { isReply, parseMessages } from "../../protocol/messages.ts"
import type { Wire } from "../../transport/internal/http/wire.ts"
import type { Fault, Options, RequestRecord } from "../types.ts"
import { type Arrival, Arrivals, isMeant } from "./arrivals.ts"
import type { Era, Incoming } from "./era.ts"
import { FakeResponse } from "./response.ts"

/**
 * The network in front of a `FakeServer`, with its faults. It handles a request synchronously, inside the call to `wire`,
 * so that no response is still on its way when a test moves `TestClock`.
 */
export class Fake {
  readonly requests: Array<RequestRecord> = []
  readonly faults: Array<Fault> = []
  readonly arrivals = new Arrivals()
  private readonly era: Era
  private readonly authorize: Options["authorize"]
  private readonly supervisor: Supervisor
  private readonly openResponses = new Set<FakeResponse>()
  private isReachable = true

  constructor(era: Era, authorize: Options["authorize"], supervisor: Supervisor) {
    this.era = era
    this.authorize = authorize
    this.supervisor = supervisor
  }

  readonly wire: Wire = ({ method: verb, headers, body }, sink) => {
    if (!this.isReachable) {
      sink.onError(new Error("ECONNREFUSED"))
      return () => {}
    }
    sink.onSent()
    const [message] = parseMessages(body ?? "")
    const withoutMethod = { method: message ? "response" : verb, params: undefined }
    const { method, params } = message && !isReply(message) ? message : withoutMethod
    const record = { method, params, sessionId: headers["mcp-session-id"], headers, ran: false }
    const response = new FakeResponse(sink, this.openResponses)
    const isDefaultTarget = message?.kind === "request" && !this.era.setUpMethods.includes(method)
    const incoming = { record, message, response, isDefaultTarget }
    this.requests.push(record)
    this.applyFault(incoming)
    this.arrivals.add(incoming)
    return () => void response.drop()
  }

  setReachable(isReachable: boolean): void {
    this.isReachable = isReachable
    if (!isReachable) for (const response of [...this.openResponses]) response.cut()
  }

  /** Applies the first queued fault that matches the request, and serves the request unless that fault forbids it. */
  private applyFault(incoming: Incoming & Arrival): void {
    const { response } = incoming
    const index = this.faults.findIndex(({ method }) => isMeant(method, incoming))
    const [fault] = index < 0 ? [] : this.faults.splice(index, 1)
    response.willBeCut = fault?.type === "cut"
    if (fault?.type === "status") {
      const headers = Object.entries(fault.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value])
      response.send(fault.status, fault.body, Object.fromEntries(headers))
    } else if (fault?.type === "delay") {
      const serveLater = Effect.map(Effect.sleep(fault.duration), () => this.serve(incoming))
      this.supervisor.fork("request", serveLater)
    } else if (fault?.type !== "hang") {
      this.serve(incoming)
    }
  }

  private serve(incoming: Incoming): void {
    if (this.authorize?.({ headers: incoming.record.headers }) === false) incoming.response.send(401, "Unauthorized")
    else this.era.serve(incoming)
  }
}
