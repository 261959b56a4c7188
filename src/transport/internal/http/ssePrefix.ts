/**
 * An HTTP+SSE server announces the path for its messages. Behind a proxy that serves it under a prefix, it does not
 * know that prefix, and the announced path leads nowhere.
 */
import type { Fault, HttpError } from "../channel.ts"

const MAX_PREFIXES = 4

/** The folders of the stream's path that `announced` lacks, the deepest first. */
export const missingPrefixes = (stream: URL, announced: string): Array<string> => {
  const folders = stream.pathname.split("/").filter(Boolean).slice(0, -1)
  const prefixes = folders.map((_, at) => `/${folders.slice(0, at + 1).join("/")}`)
  return prefixes
    .filter((prefix) => !announced.startsWith(`${prefix}/`))
    .slice(-MAX_PREFIXES)
    .reverse()
}

/** Whether a POST missed the server's route. The route's own 404 speaks of a session, and not only by quoting the URL. */
export const missesRoute = (fault: Fault): fault is HttpError =>
  fault._tag === "HttpError" &&
  (fault.status === 404 || fault.status === 405) &&
  !/session/i.test(fault.body.replace(/session_?id=/gi, ""))

export const unreachableRoute = ({ status }: HttpError): Fault => ({
  _tag: "Misdirected",
  status,
  detail: `the path that the server announced for messages gives HTTP ${status}. If a proxy is in front of it, route that path too, or tell the server its public prefix`
})
