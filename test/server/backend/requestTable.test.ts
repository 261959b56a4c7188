/** A backend served with no host: a request table, an outbox and a web round trip are all that it takes. */
import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { describe, expect, it } from "vitest"
import type { Backend } from "../../../src/server/internal/backend/backend.ts"
import { isRequest } from "../../../src/server/internal/backend/messages.ts"
import { MAX_REQUESTS, RequestTable } from "../../../src/server/internal/backend/requestTable.ts"
import { HttpOutbox } from "../../../src/server/internal/http/httpOutbox.ts"
import { WebRoundTrip } from "../../../src/server/internal/http/webRoundTrip.ts"
import { read } from "../support/wire.ts"

const request = (id: number | string, method: string) => ({ jsonrpc: "2.0", id, method }) as const
const note = { jsonrpc: "2.0", method: "notifications/message" } as const

const serve = () => {
  const interrupted: Array<unknown> = []
  const accepted: Array<JSONRPCMessage> = []
  const backend: Backend = {
    answer: ({ message: { id, method }, send }) => {
      if (method === "die") throw new Error("bug")
      if (method === "chat") void send(note)
      if (method !== "wait") return Effect.succeed({ jsonrpc: "2.0", id, result: { method } })
      return Effect.onInterrupt(Effect.never, () => Effect.sync(() => [interrupted.push(id), send(note)]))
    },
    accept: (message) => void accepted.push(message)
  }
  const table = new RequestTable(Effect.runFork)
  const post = (...messages: Array<JSONRPCMessage>) =>
    new Promise<Response>((respond) => {
      const http = new WebRoundTrip(new Request("http://localhost/", { method: "POST" }), respond, {})
      table.dispatch(backend, messages, new HttpOutbox(http, { requests: messages.filter(isRequest).length }), http)
    }).then(read)
  return { table, post, interrupted, accepted }
}

describe("a request table", () => {
  it("answers with JSON, unless something goes before the response", async () => {
    const { post } = serve()
    const [plain, chatty] = [await post(request(1, "plain")), await post(request(1, "chat"))]
    expect([plain.headers.get("content-type"), plain.result]).toEqual(["application/json", { method: "plain" }])
    expect([chatty.headers.get("content-type"), chatty.messages]).toEqual([
      "text/event-stream",
      [note, { jsonrpc: "2.0", id: 1, result: { method: "chat" } }]
    ])
  })

  it("interrupts a cancelled request, sends nothing more for it, and answers the rest of its batch", async () => {
    const { post, interrupted, accepted } = serve()
    const cancel = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } } as const
    const batch = post(request(1, "wait"), request("1", "plain"))
    void post(cancel)
    const { messages } = await batch
    expect([messages.map(({ id }) => id), interrupted, accepted]).toEqual([["1"], [1], [cancel]])
  })

  it("tells a client that its call may have run, when it is cut off or the backend has a defect", async () => {
    const { table, post, interrupted } = serve()
    const waiting = post(request(1, "wait"))
    expect((await post(request(2, "die"))).error.data).toEqual({ _tag: "OutcomeUnknown", reason: "defect" })
    table.cutOff("closed")
    expect([(await waiting).error.data, interrupted]).toEqual([{ _tag: "OutcomeUnknown", reason: "closed" }, [1]])
  })

  it("names a conflict: an id that a batch repeats, or too many requests", () => {
    const { table, post } = serve()
    void post(request(0, "wait"))
    const many = Array.from({ length: MAX_REQUESTS }, (_, index) => request(index + 1, "a"))
    const batches = [[request(0, "a")], [request(1, "a"), request(1, "a")], many, many.slice(1)]
    expect(batches.map((batch) => table.conflictOf(batch))).toEqual([undefined, "duplicate id", "too many", undefined])
    table.cutOff("closed")
  })

  it("asks a question on the standalone outbox, or else with the only request in flight, or else throws", async () => {
    const { table, post } = serve()
    const question = request("q", "roots/list")
    expect(() => table.send(question)).toThrow("no stream open")
    const waiting = post(request(1, "wait"))
    table.send(question)
    const standalone: Array<unknown> = []
    table.listen({ send: (message) => void standalone.push(message), end: () => standalone.push("end") })
    table.send(question)
    table.cutOff("closed")
    expect([(await waiting).messages.map(({ id }) => id), standalone]).toEqual([
      ["q", 1],
      [question, "end"]
    ])
  })
})
