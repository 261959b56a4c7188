/** Runs one of the SDK's OAuth functions, within limits of time and size. */
import type { FetchLike } from "@modelcontextprotocol/client"
import { Data, Effect } from "effect"
import { USER_AGENT } from "../../../protocol/headers.ts"

export const REQUEST_SECONDS = 30
const MAX_BYTES = 1024 * 1024

/** `cause` is what the SDK threw, and may quote a token: show only its `reasonOf`. */
class RequestFailure extends Data.TaggedError("RequestFailure")<{ readonly cause: unknown }> {}

const limited = (): TransformStream<Uint8Array, Uint8Array> => {
  let bytes = 0
  return new TransformStream({
    transform: (chunk, controller) => {
      bytes += chunk.length
      if (bytes > MAX_BYTES) controller.error(new Error("an answer is larger than 1 MiB"))
      else controller.enqueue(chunk)
    }
  })
}

const fetchUntil =
  (signal: AbortSignal): FetchLike =>
  async (url, init) => {
    const headers = { "user-agent": USER_AGENT, ...Object.fromEntries(new Headers(init?.headers)) }
    const response = await fetch(url, { ...init, headers, signal })
    return response.body ? new Response(response.body.pipeThrough(limited()), response) : response
  }

export const request = <A>(run: (fetchFn: FetchLike) => Promise<A>): Effect.Effect<A, RequestFailure> =>
  Effect.tryPromise({ try: (signal) => run(fetchUntil(signal)), catch: (cause) => new RequestFailure({ cause }) }).pipe(
    Effect.timeoutOrElse({
      duration: REQUEST_SECONDS * 1000,
      orElse: () => Effect.fail(new RequestFailure({ cause: new Error(`no answer came in ${REQUEST_SECONDS} s`) }))
    })
  )
