import { Result } from "effect"
import { idKey, isReply, type Message } from "../../protocol/messages.ts"
import {
  type ChildExit,
  type Fault,
  type OutgoingRequest,
  type Receiver,
  type RequestResult,
  resultOf
} from "./channel.ts"

/** Matches replies to requests where one stream carries them all, and the end of that stream ends the session. */
export class PendingReplies {
  private readonly receiver: Receiver
  private readonly pending = new Map<unknown, OutgoingRequest>()
  private readonly onSettled: ((outgoing: OutgoingRequest) => void) | undefined
  private ending: { readonly exit: ChildExit | undefined } | undefined

  constructor(receiver: Receiver, onSettled?: (outgoing: OutgoingRequest) => void) {
    this.receiver = receiver
    this.onSettled = onSettled
  }

  get isEnded(): boolean {
    return this.ending !== undefined
  }

  /** False if the session has ended, and the request was failed. */
  add(outgoing: OutgoingRequest): boolean {
    if (this.ending) outgoing.settle(Result.fail({ _tag: "Ended", sent: false, exit: this.ending.exit }))
    else this.pending.set(outgoing.id, outgoing)
    return !this.ending
  }

  remove(outgoing: OutgoingRequest): void {
    this.pending.delete(outgoing.id)
  }

  fail(outgoing: OutgoingRequest, fault: Fault): void {
    this.settle(outgoing, Result.fail(fault))
  }

  /** Fails the request that a fragment of an unreadable reply names. */
  failNamedIn(fragment: string, fault: Fault): void {
    for (const outgoing of this.pending.values()) {
      if (new RegExp(`"id"\\s*:\\s*"?${outgoing.id}(?!\\d)`).test(fragment)) this.fail(outgoing, fault)
    }
  }

  route(message: Message): void {
    if (!isReply(message)) {
      this.receiver.onMessage(message)
      return
    }
    const outgoing = this.pending.get(idKey(message.id))
    if (outgoing) this.settle(outgoing, resultOf(message))
  }

  /** Requests that were written get `fault`, if there is one. */
  end(exit: ChildExit | undefined, fault?: Fault): void {
    if (this.ending) return
    this.ending = { exit }
    this.receiver.onEnd({ _tag: "Ended", sent: false, exit })
    for (const outgoing of [...this.pending.values()]) {
      this.fail(outgoing, outgoing.sent && fault ? fault : { _tag: "Ended", sent: outgoing.sent, exit })
    }
  }

  private settle(outgoing: OutgoingRequest, outcome: RequestResult): void {
    if (!this.pending.delete(outgoing.id)) return
    this.onSettled?.(outgoing)
    outgoing.settle(outcome)
  }
}
