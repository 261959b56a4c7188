/** A proxy's one client, on the process's own stdin and stdout. */
import type { Readable, Writable } from "node:stream"
import type { JSONRPCMessage, Transport } from "@modelcontextprotocol/server"
import { Predicate, Result } from "effect"
import { parseJson, stringifyJson } from "../protocol/json.ts"
import { Code } from "../protocol/messages.ts"
import { mendEmptyMembers } from "../server/internal/http/emptyMembers.ts"
import { MAX_UNREAD_BYTES } from "../server/internal/http/roundTrip.ts"
import { splitLines } from "../transport/internal/stdio/lines.ts"

const isId = (id: unknown): boolean => Predicate.isString(id) || Predicate.isNumber(id)

const isMessage = (value: unknown): value is JSONRPCMessage => {
  if (!Predicate.isObject(value)) return false
  const { id, method, params = {}, result, error } = value
  if (method === undefined) return Predicate.isObject(result) || Predicate.isObject(error)
  return Predicate.isString(method) && (id === undefined || isId(id)) && Predicate.isObject(params)
}

/** The id at either end of a line that is too long to parse, if it stands where the SDKs put it. */
const idIn = (fragment: string): unknown => {
  const id = /^\{(?:\s*"(?:jsonrpc|method)":\s*"[^"]*",)*\s*"id":\s*([^,\s]+),|"id":\s*([^,\s{}]+)\s*\}\s*$/.exec(
    fragment
  )
  return id ? Result.getOrUndefined(Result.try(() => parseJson(`[${id[1] ?? id[2]}]`) as [unknown]))?.[0] : undefined
}

/** A bad line is answered with an error, and ends nothing. `onEnd` is called when the client has gone. */
export const stdioWire = (input: Readable, output: Writable, limit: number, onEnd: () => void): Transport => {
  const write = (message: object): void => {
    // A client that does not read loses notifications, and never a question or an answer.
    if ("id" in message || output.writableLength < MAX_UNREAD_BYTES) output.write(`${stringifyJson(message)}\n`)
  }
  const refuse = (id: unknown, code: number, message: string): void =>
    write({ jsonrpc: "2.0", id: isId(id) ? id : null, error: { code, message } })

  const take = (value: unknown): void => {
    const id = Predicate.hasProperty(value, "method") && Predicate.hasProperty(value, "id") ? value.id : null
    if (isMessage(value)) wire.onmessage?.(value)
    else refuse(id, Code.invalidRequest, "Invalid Request: the line is not a JSON-RPC message")
  }
  const onLine = (line: string): void => {
    const text = line.trim()
    if (text === "") return
    const parsed = Result.try(() => mendEmptyMembers(parseJson(text)))
    if (Result.isFailure(parsed)) refuse(null, Code.parseError, "Parse error: the line is not JSON")
    else for (const value of [parsed.success].flat()) take(value)
  }
  /** Set between the two ends of a line that is too long. */
  let overlong: { readonly id: unknown } | undefined
  const onOverlong = (fragment: string): void => {
    const start = overlong
    overlong = start ? undefined : { id: idIn(fragment) }
    if (start)
      refuse(start.id ?? idIn(fragment), Code.invalidRequest, `Invalid Request: a line must not exceed ${limit} bytes`)
  }
  const onData = splitLines(limit, { onLine, onOverlong, onEndless: () => {} })

  const wire: Transport = {
    start: async () => {
      output.on("error", onEnd)
      input.on("data", onData).on("error", onEnd)
      input.on("end", () => {
        // The last line may lack its line break.
        onData(Buffer.from("\n"))
        onEnd()
      })
    },
    // Not `async`, so that a message which cannot be written throws, as it does over HTTP.
    send: (message) => Promise.resolve(write(message)),
    close: async () => {
      input.off("data", onData).pause()
      onEnd()
    }
  }
  return wire
}
