/**
 * Hands on what sockets have read only once the event loop has read them all. The work for each reply then runs back
 * to back, and not between system calls that empty the processor's caches: a quarter less CPU with 32 callers.
 * Everything passes through one queue, so the order across sockets stays as it was read.
 */
import type { Abandon } from "../channel.ts"
import type { ResponseHeaders, Wire, WireSink } from "./wire.ts"

type Later = (report: () => void) => void

class BatchedSink implements WireSink {
  /** Ends the request underneath. */
  stop: Abandon | undefined
  /** Absent once the request has ended or was abandoned. */
  private sink: WireSink | undefined
  private readonly later: Later

  constructor(sink: WireSink, later: Later) {
    this.sink = sink
    this.later = later
  }

  /** This is not batched: a timeout before the flush would report "did not run" of a request that was written. */
  onSent(): void {
    this.sink?.onSent()
  }

  onHead(status: number, headers: ResponseHeaders): void {
    this.report((sink) => sink.onHead(status, headers))
  }

  onData(chunk: Buffer): void {
    this.report((sink) => sink.onData(chunk))
  }

  onEnd(): void {
    this.later(() => this.abandon()?.onEnd())
  }

  onError(error: Error): void {
    this.later(() => this.abandon()?.onError(error))
  }

  /** Stops the request. Only the first call gives the sink, so that it is told of the end at most once. */
  abandon(): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    this.stop?.()
    return sink
  }

  /** As in undici, a sink that throws fails its own request. */
  private report(tell: (sink: WireSink) => void): void {
    this.later(() => {
      try {
        if (this.sink) tell(this.sink)
      } catch (error) {
        this.abandon()?.onError(error as Error)
      }
    })
  }
}

/** `onDefect` gets what a sink throws at the end of its request, which must not cost the others their replies. */
export const batched = (wire: Wire, onDefect: (defect: unknown) => void): Wire => {
  let reports: Array<() => void> = []
  const flush = (): void => {
    const due = reports
    reports = []
    for (const report of due) {
      try {
        report()
      } catch (defect) {
        onDefect(defect)
      }
    }
  }
  const later: Later = (report) => {
    if (reports.push(report) === 1) setImmediate(flush)
  }
  return (request, sink) => {
    const own = new BatchedSink(sink, later)
    own.stop = wire(request, own)
    return () => void own.abandon()
  }
}
