/** Messages as lines on a child's pipes. The process is the session. */

import { Context, Effect, Predicate, Result, type Scope } from "effect"
import type { Timer } from "../../../core/internal/timers.ts"
import { parseMessages } from "../../../protocol/messages.ts"
import type { Channel, ChannelInput, Fault, TransportParts } from "../channel.ts"
import { PendingReplies } from "../pendingReplies.ts"
import { mask } from "../secrets.ts"
import { type Command, spawnChild } from "./child.ts"
import { withInherited } from "./environment.ts"
import { splitLines } from "./lines.ts"

const STDERR_TAIL = 2000
/** How long the last output is awaited after an exit: a grandchild may hold the pipes open. */
const LAST_OUTPUT_WAIT = 200

/** A JSON log line that quotes a message is no message: its `jsonrpc` is not at the top. */
const isBrokenMessage = (line: string): boolean => {
  if (!line.startsWith("{") || !line.includes('"jsonrpc"')) return false
  const parsed = Result.try((): unknown => JSON.parse(line))
  return Result.isFailure(parsed) || Predicate.hasProperty(parsed.success, "jsonrpc")
}

/** Longer lines are not passed to `OnStderr`: a part of one may hold a part of a secret, which cannot be masked. */
const MAX_STDERR_LINE = 64 * 1024

/** Read from the context in which a pool is made. It is given each line of a child's stderr, with `env` values masked. */
export const OnStderr = Context.Reference<((pool: string, line: string) => void) | undefined>("mcp-sessions/OnStderr", {
  defaultValue: () => undefined
})

export const openStdio = Effect.fnUntraced(function* (
  { name, timers, maxMessageSize: limit }: TransportParts,
  command: Command,
  input: ChannelInput
): Effect.fn.Return<Channel, Fault, Scope.Scope> {
  const env = { ...command.env, ...input.env }
  const { process: child, kill } = yield* spawnChild({ ...command, env: withInherited(env) })
  const replies = new PendingReplies(input.receiver)
  const oversized: Fault = { _tag: "Oversized", limit }
  const secrets = Object.values(env).flatMap((value) => [value, ...value.split("\n")])
  // More than the tail is kept and the surplus dropped after masking, so that no secret is cut in half.
  const longest = Math.max(0, ...secrets.map((secret) => secret.length))
  const kept = STDERR_TAIL + 2 * longest
  let stderr = ""
  let lastOutputTimer: Timer | undefined

  const end = (fault?: Fault): void => {
    timers.clear(lastOutputTimer)
    kill()
    const tail = mask(stderr, secrets).slice(stderr.length < kept ? 0 : longest)
    replies.end({ code: child.exitCode, signal: child.signalCode, stderr: tail.slice(-STDERR_TAIL).trim() }, fault)
  }
  const endSoon = (): void => {
    if (!replies.isEnded) lastOutputTimer ??= timers.after(LAST_OUTPUT_WAIT, end)
  }

  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-kept)
  })
  const onStderr = yield* OnStderr
  if (onStderr) {
    const onLine = (line: string): void => onStderr(name, mask(line, secrets))
    const split = splitLines(MAX_STDERR_LINE, { onLine, onOverlong: () => {}, onEndless: () => {} })
    child.stderr.on("data", (text: string) => split(Buffer.from(text)))
  }
  const onData = splitLines(limit, {
    onLine: (line) => {
      const messages = parseMessages(line)
      for (const message of messages) replies.route(message)
      // Anything else is a banner or a log line, unless it is a broken answer to one of ours.
      if (messages.length === 0 && isBrokenMessage(line)) {
        replies.failNamedIn(line, { _tag: "Malformed", detail: "it is not a JSON-RPC response" })
      }
    },
    onOverlong: (fragment) => replies.failNamedIn(fragment, oversized),
    onEndless: () => end(oversized)
  })
  child.stdout.on("data", onData).once("end", endSoon)
  child.once("exit", endSoon).once("close", () => end())

  const stalled: Fault = { _tag: "Unsent", detail: "the process is not reading its input" }
  const isStalled = (): boolean => child.stdin.writableLength > 2 * limit

  return {
    sessionId: undefined,
    cookies: [],
    revision: undefined,
    send: (body) =>
      Effect.suspend(() => {
        if (isStalled()) return Effect.fail(stalled)
        child.stdin.write(`${body}\n`)
        return Effect.void
      }),
    request: (outgoing) => {
      if (isStalled()) {
        outgoing.settle(Result.fail(stalled))
      } else if (replies.add(outgoing) && !lastOutputTimer) {
        const alone = child.stdin.writableLength === 0
        outgoing.sent = true
        child.stdin.write(`${outgoing.body}\n`, (error) => {
          if (!error) return
          // Queued writes go out together and fail together, so only a lone one is known not to have arrived.
          if (alone) outgoing.sent = false
          endSoon()
        })
      }
      return () => replies.remove(outgoing)
    }
  }
})
