// A small stdio server. Its argument names the way in which it is odd.
import { closeSync } from "node:fs"
import { createInterface } from "node:readline"
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises"

const quirk = process.argv[2]
const write = (text) => new Promise((resolve) => process.stdout.write(text, resolve))
const send = (message) => write(`${JSON.stringify(message)}\n`)
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
let runs = 0

const results = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "odd", version: "1.0.0" }
  }),
  ping: () => ({}),
  "tools/list": () => ({ tools: [{ name: "work", inputSchema: { type: "object" } }] }),
  "tools/call": () => ({ content: [{ type: "text", text: `run ${++runs} ✓` }] })
}

const answer = ({ id = null, method, params }) =>
  method in results
    ? { jsonrpc: "2.0", id, result: results[method](params) }
    : { jsonrpc: "2.0", id, error: { code: -32601, message: "Method not found" } }

const plain = (request) => send(answer(request))
const after = (prelude) => async (request) => {
  await prelude(request)
  await plain(request)
}
const atStart = (prelude) => after(({ method }) => method === "initialize" && prelude())

/** How each quirk answers a request. */
const quirks = {
  plain,
  answersNotifications: plain,
  slowStart: atStart(() => sleep(1000)),
  noisy: after(() => write('\u001b[32mListening\u001b[0m\n\n42\nnull\n{"level":"info"}\n{ broken\n')),
  logsRequests: after((request) => send({ level: "debug", received: request })),
  crlf: (request) => write(`${JSON.stringify(answer(request))}\r\n`),
  trickle: async (request) => {
    for (const byte of Buffer.from(`${JSON.stringify(answer(request))}\n`)) await nextTurn(await write(Buffer.of(byte)))
  },
  loudStderr: after(() => new Promise((resolve) => process.stderr.write("x".repeat(1_000_000), resolve))),
  noStderr: atStart(() => closeSync(2)),
  needsEnvironment: (request) => (process.env.HOME && process.env.PATH ? plain(request) : process.exit(1)),
  fragile: (request) => (request.method in results ? plain(request) : process.exit(1)),
  smallIds: (request) => request.id === (request.id | 0) && plain(request),
  stringIds: (request) => plain({ ...request, id: String(request.id) }),
  pingsFirst: atStart(() => send({ jsonrpc: "2.0", id: 0, method: "ping" }).then(() => lines.next())),
  batch: (request) => send([answer(request)])
}

for await (const line of lines) {
  const message = JSON.parse(line)
  if (message.id !== undefined || quirk === "answersNotifications") await quirks[quirk](message)
}
