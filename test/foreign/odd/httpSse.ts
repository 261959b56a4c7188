/** Odd servers of the older HTTP+SSE transport. */
import { event, PASS, type Quirk, type Row, type Rows } from "../support/oddServer.ts"

const at =
  (path: string): Quirk =>
  ({ req, refuse }) =>
    req.url === path ? PASS : refuse(404)

/** The stream starts with `text`, and the call must come to `path`. */
const announces = (text: (host: string) => string, path: string): Row => ({
  on: { GET: ({ req, hold }) => hold().write(text(req.headers.host!)), "tools/call": at(path) }
})

const acknowledges = (acknowledge: Quirk): Row => ({
  on: {
    "tools/call": (visit) => {
      acknowledge(visit)
      return visit.push(visit.answer())
    }
  }
})

export const httpSse: Rows = {
  "nothing is odd": {},
  "a firewall needs a User-Agent": {
    on: { any: ({ req, refuse }) => (req.headers["user-agent"] ? PASS : refuse(403)) }
  },
  "a firewall needs an Accept on each request": {
    on: { any: ({ req, refuse }) => (req.headers.accept ? PASS : refuse(403)) }
  },
  "the endpoint is a whole URL": announces((host) => `event: endpoint\ndata: http://${host}/in?s=1\n\n`, "/in?s=1"),
  "the endpoint is a relative path": {
    ...announces(() => "event: endpoint\ndata: in\n\n", "/prefix/in"),
    path: "/prefix/sse"
  },
  "the endpoint is only a query": announces(() => "event: endpoint\ndata: ?s=1\n\n", "/mcp?s=1"),
  "the endpoint is outside the stream's folder": {
    ...announces(() => "event: endpoint\ndata: /in\n\n", "/in"),
    path: "/prefix/sse"
  },
  "the endpoint has spaces around it": announces(() => "event: endpoint\r\ndata:  /in \r\n\r\n", "/in"),
  "other events come before the endpoint": announces(
    () => ": hello\n\ndata: connected\n\nevent: ping\ndata: 1\n\nevent: endpoint\ndata: /in\n\n",
    "/in"
  ),
  "a second endpoint event replaces the first": {
    on: {
      GET: ({ hold, state }) => {
        state.stream = hold()
        state.stream.write("event: endpoint\ndata: /first\n\n")
      },
      "tools/list": ({ state, refuse, answer }) =>
        refuse(202) && state.stream.write(`event: endpoint\ndata: /second\n\n${event(answer())}`),
      "tools/call": at("/second")
    }
  },
  "the stream moves with 302": {
    on: { GET: ({ req, refuse }) => (req.url === "/mcp" ? refuse(302, { location: "/sse" }) : PASS) }
  },
  "the endpoint moves with 307": {
    on: { "tools/call": ({ req, refuse }) => (req.url === "/in/" ? PASS : refuse(307, { location: "/in/" })) }
  },
  "the POST gets 200 and a word": acknowledges(({ json }) => json("Accepted")),
  "the POST gets 204": acknowledges(({ refuse }) => refuse(204)),
  "the POST gets a body that never ends": acknowledges(({ res }) => res.writeHead(202).flushHeaders()),
  "the POST gets no answer": acknowledges(() => {}),
  "ids come back as strings": {
    on: {
      "tools/call": ({ refuse, push, answer, message }) => refuse(202) && push({ ...answer(), id: `${message.id}` })
    }
  }
}
