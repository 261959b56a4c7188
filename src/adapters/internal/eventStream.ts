import type { Params } from "../../protocol/messages.ts"

/** Notifications that may wait unread. Later ones are dropped until the reader catches up. */
const MAX_UNREAD = 1024

const encoder = new TextEncoder()

/** A response whose body is messages, as server-sent events. It holds no socket and no timer. */
export class EventStream {
  readonly response: Response
  private controller: ReadableStreamDefaultController<Uint8Array> | undefined

  /** `onCancel` runs if the reader gives up. */
  constructor(onCancel: () => void) {
    const body = new ReadableStream<Uint8Array>(
      {
        start: (controller) => {
          this.controller = controller
        },
        cancel: () => {
          this.controller = undefined
          onCancel()
        }
      },
      { highWaterMark: MAX_UNREAD }
    )
    this.response = new Response(body, { headers: { "content-type": "text/event-stream" } })
  }

  write(message: Params): void {
    if (!this.controller || (!("id" in message) && (this.controller.desiredSize ?? 0) <= 0)) return
    this.controller.enqueue(encoder.encode(`event: message\ndata: ${JSON.stringify(message)}\n\n`))
  }

  end(): void {
    this.controller?.close()
    this.controller = undefined
  }

  fail(reason: unknown): void {
    this.controller?.error(reason)
    this.controller = undefined
  }
}
