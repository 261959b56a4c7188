import { Effect, Logger } from "effect"
import { agentServer, createSessionHost, type SessionHost } from "mcp-sessions/promise"
import { onTestFinished, vi } from "vitest"
import { Wire } from "./wire.ts"

export const gate = <A = void>() => {
  let open!: (value: A) => void
  const opened = new Promise<A>((resolve) => {
    open = resolve
  })
  return { open, opened }
}

export const eventually = (check: () => unknown): Promise<unknown> =>
  vi.waitFor(check, { timeout: 30_000, interval: 10 })

/** An application that keeps each conversation's history. The request "wait" runs until `release`, deaf to aborts. */
export const makeApp = () => {
  const histories = new Map<string, Array<string>>()
  const created: Array<string> = []
  const deleted: Array<string> = []
  const signals: Array<AbortSignal> = []
  const waiting = gate()
  const released = gate()
  const run = async ({ request, conversation, signal }: any): Promise<string> => {
    signals.push(signal)
    if (request === "wait") {
      waiting.open()
      await released.opened
    }
    const history = histories.get(conversation.id)!
    history.push(request)
    return history.join(",")
  }
  const conversations = {
    create: ({ id }: { id: string }): any => {
      created.push(id)
      histories.set(id, [])
    },
    delete: ({ id }: { id: string }): any => {
      deleted.push(id)
      histories.delete(id)
    }
  }
  const server = agentServer({ name: "agent", run })
  const multiTurn = agentServer({ name: "agent", run, multiTurn: true })
  const { opened: isWaiting } = waiting
  return { histories, created, deleted, signals, isWaiting, release: released.open, conversations, server, multiTurn }
}

export type App = ReturnType<typeof makeApp>

/** A host for the length of the test, and a client that reaches it without a socket. */
export const serve = async (options: Partial<SessionHost.Options> = {}, app: App = makeApp()) => {
  const logs: Array<string> = []
  const host = await createSessionHost({
    server: app.server,
    conversations: app.conversations,
    logger: ({ level, message }) => logs.push(`${level}: ${message}`),
    ...options
  })
  onTestFinished(() => {
    app.release()
    return host.shutdown()
  })
  return { host, app, logs, wire: new Wire(host.fetch) }
}

export const byHeader = ({ request }: { request: Request }): string | null => request.headers.get("x-user")

export const captureLogs = () => {
  const logs: Array<string> = []
  const logger = Logger.make(({ logLevel, message }) => void logs.push(`${logLevel}: ${[message].flat().join(" ")}`))
  return { logs, layer: Logger.layer([logger]) }
}

/** Lets promises and scheduled fibers run, without moving a `TestClock`. */
export const settle = Effect.promise(async () => {
  for (let round = 0; round < 10; round++) await new Promise(setImmediate)
})
