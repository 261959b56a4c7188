/** Servers that are odd in how they frame events, in the stream that they choose, or in how they resume one. */
import { setImmediate as nextTurn } from "node:timers/promises"
import { event, PASS, type Quirk, type Row, type Rows, rpc, type Visit, withProgress } from "../support/oddServer.ts"

const framed = (frame: (json: string) => string): Row => ({
  on: { "tools/call": ({ stream, answer }) => stream().end(frame(JSON.stringify(answer()))) }
})

const after = (prelude: string): Row => framed((json) => `${prelude}data: ${json}\n\n`)

const onGet = (acknowledge: Quirk, hold: Quirk = ({ hold }) => hold()): Row => ({
  on: {
    GET: hold,
    "tools/call": (visit) => {
      acknowledge(visit)
      return visit.push(visit.answer())
    }
  }
})

const accepted: Quirk = ({ refuse }) => refuse(202)

/** The reply ends after `first`. Its result waits for a GET with `Last-Event-ID`, the first of which meets `once`. */
const resumed = (first: string, once: Quirk = () => PASS): Row => ({
  on: {
    "tools/call": ({ stream, state, answer }) => {
      state.result = answer()
      stream().end(first)
    },
    GET: (visit) => {
      const { req, state, stream } = visit
      if (req.headers["last-event-id"] === undefined) return PASS
      if (visit.isFirst() && once(visit) !== PASS) return
      return stream().end(`id: 2\n${event(state.result)}`)
    }
  }
})

const PRIMED = "id: 1\nretry: 20\ndata:\n\n"

/** The result waits until the client has answered `request`, which `send` delivers. */
const asks = (request: object, send: (visit: Visit, request: object) => unknown): Row => ({
  on: {
    GET: ({ hold }) => hold(),
    "tools/call": async (visit) => {
      visit.stream()
      send(visit, rpc(request))
      await visit.answered
      visit.res.end(event(visit.answer()))
    }
  }
})

const inReply = ({ res }: Visit, message: object) => res.write(event(message))
const pushed = ({ push }: Visit, message: object) => push(message)

const reports = (send: typeof pushed | typeof inReply, convert: (token: unknown) => unknown): Row => ({
  use: withProgress,
  ...asks({ id: 0, method: "ping" }, (visit, ping) => {
    const params = { progressToken: convert(visit.message.params._meta.progressToken), progress: 1 }
    send(visit, rpc({ method: "notifications/progress", params }))
    send(visit, ping)
  })
})

export const streams: Rows = {
  "lines end with CRLF": framed((json) => `event: message\r\ndata: ${json}\r\n\r\n`),
  "lines end with CR": framed((json) => `data: ${json}\r\r: end\r`),
  "no space follows the field's name": framed((json) => `event:message\ndata:${json}\n\n`),
  "the event's name is empty": framed((json) => `event:\ndata: ${json}\n\n`),
  "the data has several lines": framed((json) => `data: ${json.replaceAll(",", ",\ndata: ")}\n\n`),
  "the stream starts with a byte order mark": after("\ufeff"),
  "comments and unknown fields come first": after(": hello\n\nvendor: 1\nretry: soon\n\n"),
  "events of other names come first": after("event: ping\ndata: 1\n\nevent: error\ndata: oops\n\n"),
  "an event that is not JSON comes first": after("data: keep-alive\n\n"),
  "an event that is not JSON-RPC comes first": after("data: {}\n\n"),
  "the result of an unknown request comes first": after(event(rpc({ id: 987_654, result: {} }))),
  "an error with a null id comes first": after(event(rpc({ id: null, error: { code: -32603, message: "Noise" } }))),
  "malformed notifications come first": after(
    ["progress", "message", "cancelled", "resources/updated"]
      .map((name) => event(rpc({ method: `notifications/${name}`, params: { progressToken: null, level: 7 } })))
      .join("")
  ),
  "[DONE] follows the result": framed((json) => `data: ${json}\n\ndata: [DONE]\n\n`),
  "the result comes twice": framed((json) => `data: ${json}\n\n`.repeat(2)),
  "the stream stays open after the result": {
    on: { "tools/call": ({ stream, answer }) => stream().write(event(answer())) }
  },
  "the stream is split inside a character, and inside its last line ends": {
    on: {
      "tools/call": async ({ stream, answer, res }) => {
        stream()
        const bytes = Buffer.from(event(answer()))
        const inside = bytes.indexOf("✓") + 1
        for (const piece of [bytes.subarray(0, inside), bytes.subarray(inside, -1)]) await nextTurn(res.write(piece))
        res.end(bytes.subarray(-1))
      }
    }
  },
  "the POST gets 202, and the result comes on the GET stream": onGet(accepted),
  "the POST gets an empty stream, and the result comes on the GET stream": onGet(({ stream }) => stream().end()),
  "the POST's stream stays silent, and the result comes on the GET stream": onGet(({ stream }) => stream()),
  "the POST gets an empty batch, and the result comes on the GET stream": onGet(({ json }) => json([])),
  "the result comes on a GET stream that is labelled as plain text": onGet(accepted, ({ hold }) =>
    hold({ "content-type": "text/plain" })
  ),
  "two results come on the stream of the later call": {
    use: async (client) => (await Promise.all([client.list(), client.call()]))[1],
    on: {
      any: ({ method, stream, state, answer }) => {
        if (!method.startsWith("tools/")) return PASS
        state.waiting ??= []
        if (state.waiting.push(event(answer())) === 2) return stream().end(state.waiting.join(""))
        return stream()
      }
    }
  },
  "the reply must be resumed": resumed(PRIMED),
  "the reply must be resumed, and its first event was {}": resumed("id: 1\nretry: 20\ndata: {}\n\n"),
  "the first resume gets 401": resumed(PRIMED, ({ refuse }) => refuse(401)),
  "the first resume gets 409": resumed(PRIMED, ({ refuse }) => refuse(409)),
  "the first resume gets 429": resumed(PRIMED, ({ refuse }) => refuse(429)),
  "the first resume gets 503": resumed(PRIMED, ({ refuse }) => refuse(503)),
  "the first resume has its socket closed": resumed(PRIMED, ({ req }) => req.socket.destroy()),
  "the resumed stream is labelled as plain text": resumed(PRIMED, ({ stream, state }) =>
    stream({ "content-type": "text/plain" }).end(event(state.result))
  ),
  "the reply of a server with no sessions must be resumed": { ...resumed(PRIMED), sessionless: true },
  "the result waits for a ping with the id 0": asks({ id: 0, method: "ping" }, inReply),
  "the server asks, and cancels, with the id of the call": asks({ method: "ping" }, (visit, ping) => {
    const { id } = visit.message
    inReply(visit, rpc({ method: "notifications/cancelled", params: { requestId: id } }))
    setTimeout(() => inReply(visit, { ...ping, id }), 20)
  }),
  "the result waits for a ping on the GET stream": asks({ id: "", method: "ping" }, pushed),
  "the result waits for the refusal of an unknown method": asks({ id: 1, method: "vendor/ask" }, inReply),
  "the result waits for the refusal of roots/list": asks({ id: 1, method: "roots/list" }, pushed),
  "progress comes on the GET stream": reports(pushed, (token) => token),
  "the progress token comes back as a string": reports(inReply, String)
}
