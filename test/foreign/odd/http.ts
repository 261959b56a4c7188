/** Servers, and the gateways before them, that are odd in their HTTP. */
import { brotliCompressSync, constants, createGzip, deflateRawSync, deflateSync, gzipSync } from "node:zlib"
import { event, PASS, type Row, type Rows, type Visit } from "../support/oddServer.ts"

const encoded = (encoding: string, encode: (body: string) => Buffer): Row => ({
  on: { "tools/call": ({ json, answer }) => json(encode(JSON.stringify(answer())), { "content-encoding": encoding }) }
})

const labelled = (type: string | Array<string>): Row => ({
  on: { "tools/call": ({ json, answer }) => json(answer(), { "content-type": type as string }) }
})

const needs = (header: string): Row => ({
  on: { any: ({ req, refuse }) => (req.method !== "POST" || req.headers[header] ? PASS : refuse(403)) }
})

const moved = (status: number): Row => ({
  on: { any: ({ req, refuse }) => (req.url === "/mcp" ? refuse(status, { location: "/mcp/" }) : PASS) }
})

/** The result comes only on the GET stream, which has moved. */
const streamMoved = (status: number): Row => ({
  on: {
    GET: ({ req, refuse, hold }) => (req.url === "/mcp" ? refuse(status, { location: "/events" }) : hold()),
    "tools/call": ({ refuse, push, answer }) => refuse(202) && push(answer())
  }
})

const before = (prelude: (visit: Visit) => unknown): Row => ({
  on: {
    "tools/call": (visit) => {
      prelude(visit)
      return PASS
    }
  }
})

export const http: Rows = {
  "nothing is odd": {},
  "a firewall needs a User-Agent": needs("user-agent"),
  "a gateway needs a Content-Length": needs("content-length"),
  "the reply is in gzip": encoded("gzip", gzipSync),
  "the reply is in X-GZIP": encoded("X-GZIP", gzipSync),
  "the reply is in Brotli": encoded("br", brotliCompressSync),
  "the reply is in deflate": encoded("deflate", deflateSync),
  "the reply is in deflate with no zlib header": encoded("deflate", deflateRawSync),
  "the reply is compressed twice": encoded("gzip, br", (body) => brotliCompressSync(gzipSync(body))),
  "the gzip reply lacks its trailer": encoded("gzip", (body) => gzipSync(body).subarray(0, -8)),
  "the Content-Encoding is identity": encoded("identity", Buffer.from),
  "the Content-Encoding names a charset": encoded("utf-8", Buffer.from),
  "an event stream is in gzip, and stays open": {
    on: {
      "tools/call": ({ stream, answer }) => {
        const gzip = createGzip({ flush: constants.Z_SYNC_FLUSH })
        gzip.pipe(stream({ "content-encoding": "gzip" }))
        gzip.write(event(answer()))
      }
    }
  },
  "an empty 202 is labelled as gzip": {
    on: { "notifications/initialized": ({ refuse }) => refuse(202, { "content-encoding": "gzip" }) }
  },
  "the Content-Type has capitals and a charset": labelled('Application/JSON; Charset="UTF-8"'),
  "the Content-Type comes twice": { ...labelled(["application/json", "application/json"]), official: "neither" },
  "JSON is labelled as plain text": { ...labelled("text/plain"), official: "neither" },
  "JSON is labelled as an event stream": { ...labelled("text/event-stream"), official: "neither", hangs: true },
  "an event stream is labelled as JSON": {
    official: "neither",
    on: { "tools/call": ({ json, answer }) => json(event(answer())) }
  },
  "the result has status 201": { on: { "tools/call": ({ json, answer }) => json(answer(), {}, 201) } },
  "early hints come before the reply": before(({ res }) => res.writeEarlyHints({ link: "</a.css>; rel=preload" })),
  "102 Processing comes before the reply": before(({ res }) => res.writeProcessing()),
  "a header has 12 KB": before(({ res }) => res.setHeader("content-security-policy", "a".repeat(12_000))),
  "each reply closes its socket": {
    on: { any: ({ res }) => res.setHeader("connection", "close") && PASS }
  },
  "the reply is HTTP/1.0, and ends with its socket": {
    on: {
      "tools/call": ({ req, answer }) =>
        req.socket.end(`HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n${JSON.stringify(answer())}`)
    }
  },
  "cookies are malformed": {
    on: { any: ({ res }) => res.setHeader("set-cookie", ["", "=", "bare", "a=\u00e9; Expires=never", "b c=d"]) && PASS }
  },
  "the path moves with 307": moved(307),
  "the path moves with 308": moved(308),
  "the GET stream moves with 301": streamMoved(301),
  "the GET stream moves with 302": streamMoved(302),
  "the GET stream moves with 303": streamMoved(303),
  "the URL has a query that must be kept": {
    path: "/mcp?key=a%2Fb+c&empty#fragment",
    on: { any: ({ req, refuse }) => (req.url === "/mcp?key=a%2Fb+c&empty" ? PASS : refuse(404)) }
  }
}
