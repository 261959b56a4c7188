/** The part of an `AbortSignal` by which the host learns that a client has cancelled its request. */
export interface Cancellation extends Pick<EventTarget, "addEventListener" | "removeEventListener"> {
  readonly aborted: boolean
}

/** For a cancellation that users' code never sees. On Node 20 an `AbortSignal` would add a twentieth to a call's CPU. */
export class CancellationSource extends EventTarget implements Cancellation {
  aborted = false

  abort(): void {
    this.aborted = true
    this.dispatchEvent(new Event("abort"))
  }
}
