/** Servers that are odd in their handshake, or in what surrounds a session's calls. */
import { event, PASS, type Quirk, type Row, type Rows, rpc } from "../support/oddServer.ts"

const discover = (quirk: Quirk): Row => ({ sessionless: true, on: { "server/discover": quirk } })
const initialized = (quirk: Quirk): Row => ({ on: { "notifications/initialized": quirk } })
const get = (quirk: Quirk): Row => ({ on: { GET: quirk } })

const greets = (members: object): Row => ({
  on: {
    initialize: ({ json, answer }) => {
      const response = answer()
      return json({ ...response, result: { ...response.result, ...members } })
    }
  }
})

export const handshake: Rows = {
  "there is no session": { sessionless: true },
  "server/discover gets 401": discover(({ refuse }) => refuse(401)),
  "server/discover gets 403": discover(({ refuse }) => refuse(403)),
  "server/discover gets 429": discover(({ refuse }) => refuse(429)),
  "server/discover gets 502": discover(({ refuse }) => refuse(502)),
  "server/discover gets 202": discover(({ refuse }) => refuse(202)),
  "server/discover gets a page of HTML": discover(({ json }) => json("<html>", { "content-type": "text/html" })),
  "server/discover gets no answer": discover(() => {}),
  "server/discover has its socket closed": discover(({ req }) => req.socket.destroy()),
  "an unknown method takes down a server of 2025-03-26": {
    sessionless: true,
    on: {
      ...greets({ protocolVersion: "2025-03-26" }).on,
      any: ({ method, state, refuse }) => {
        state.isDown ||= method === "server/discover"
        return state.isDown ? refuse(500) : PASS
      }
    }
  },
  "the revision is 2024-11-05": greets({ protocolVersion: "2024-11-05" }),
  "the revision is 2024-10-07": greets({ protocolVersion: "2024-10-07" }),
  "the capabilities have unknown members": greets({ capabilities: { tools: { more: 1 }, vendor: true }, extra: [] }),
  "the capabilities leave out tools": { ...greets({ capabilities: {} }), official: "1.x" },
  "the server's name and version are empty": greets({ serverInfo: { name: "", version: "" } }),
  "a log line comes before the answer to initialize": {
    on: {
      initialize: ({ stream, answer }) =>
        stream().end(
          event(rpc({ method: "notifications/message", params: { level: "info", data: "hello" } })) + event(answer())
        )
    }
  },
  "the answer to initialize waits for a ping": {
    on: {
      initialize: async ({ stream, answer, answered, res }) => {
        stream().write(event(rpc({ id: 0, method: "ping" })))
        await answered
        res.end(event(answer()))
      }
    }
  },
  "initialized gets 204": initialized(({ refuse }) => refuse(204)),
  "initialized gets 200 and a word": initialized(({ json }) => json("OK")),
  "initialized gets 200 and a JSON-RPC error": initialized(({ json, answer }) => json(answer())),
  "initialized gets an event stream that never ends": {
    ...initialized(({ stream }) => stream()),
    official: "1.x",
    hangs: true
  },
  "initialized gets a body that never ends": {
    ...initialized(({ res }) => res.writeHead(202).flushHeaders()),
    official: "1.x",
    hangs: true
  },
  "the session id has spaces, quotes and Latin-1": {
    on: {
      initialize: ({ res }) => res.setHeader("mcp-session-id", 'a "b" \u00e9') && PASS,
      "tools/call": ({ req, refuse }) => (req.headers["mcp-session-id"] === 'a "b" \u00e9' ? PASS : refuse(404))
    }
  },
  "the session id is empty": {
    on: {
      initialize: ({ res }) => res.setHeader("mcp-session-id", "") && PASS,
      "tools/call": ({ req, refuse }) => ("mcp-session-id" in req.headers ? refuse(400) : PASS)
    }
  },
  "GET gets 400": get(({ refuse }) => refuse(400)),
  "GET gets 401": get(({ refuse }) => refuse(401)),
  "GET gets 404": get(({ refuse }) => refuse(404)),
  "GET gets 500": get(({ refuse }) => refuse(500)),
  "GET gets a page of HTML": get(({ json }) => json("<html>", { "content-type": "text/html" })),
  "GET gets no answer": get(() => {}),
  "GET has its socket closed": get(({ req }) => req.socket.destroy()),
  "GET gets 404, and ping is an unknown method": {
    on: {
      GET: ({ refuse }) => refuse(404),
      ping: ({ json, message }) => json(rpc({ id: message.id, error: { code: -32601, message: "Method not found" } }))
    }
  },
  "GET gets 404, and ping gets no answer": { on: { GET: ({ refuse }) => refuse(404), ping: () => {} } },
  "whatever has no route gets a bare 404, GET and ping too": {
    on: { GET: ({ refuse }) => refuse(404), ping: ({ refuse }) => refuse(404) }
  },
  "DELETE gets 500": { on: { DELETE: ({ refuse }) => refuse(500) } }
}
