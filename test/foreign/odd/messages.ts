/** Servers that are odd in the JSON-RPC that they take or give. */
import { PASS, type Row, type Rows, rpc, WORK } from "../support/oddServer.ts"

const takesOnly = (isValid: (message: any) => boolean): Row => ({
  on: {
    any: ({ message, json }) =>
      message.id === undefined || isValid(message)
        ? PASS
        : json(rpc({ id: null, error: { code: -32600, message: "Invalid Request" } }), {}, 400)
  }
})

const echoesId = (convert: (id: any) => unknown): Row => ({
  on: {
    any: ({ message, json, answer }) =>
      message.id === undefined ? PASS : json({ ...answer(), id: convert(message.id) })
  }
})

const body = (write: (response: any) => unknown): Row => ({
  on: { "tools/call": ({ json, answer }) => json(write(answer())) }
})

const result = (change: (result: any) => object): Row =>
  body((response) => ({ ...response, result: change(response.result) }))

const lists = (members: object): Row => ({
  on: { "tools/list": ({ json, answer }) => json({ ...answer(), result: { tools: [WORK], ...members } }) }
})

export const messages: Rows = {
  "ids must be numbers": takesOnly(({ id }) => typeof id === "number"),
  "ids must fit in 32 bits": takesOnly(({ id }) => id === (id | 0)),
  "ids are cut to 32 bits": echoesId((id) => id | 0),
  "ids come back as strings": echoesId(String),
  "params may not be null": takesOnly(({ params }) => params !== null),
  "a call must have arguments": takesOnly(({ method, params }) => method !== "tools/call" || "arguments" in params),
  "the id comes back with a decimal point": body((response) =>
    JSON.stringify(response).replace(/"id":(\d+)/, '"id":$1.0')
  ),
  "the body starts with a byte order mark": body((response) => `\ufeff${JSON.stringify(response)}`),
  "the body is indented": body((response) => `\n${JSON.stringify(response, null, 2)}\n`),
  "the body is a batch of one": body((response) => [response]),
  "the body is a batch with a notification": body((response) => [rpc({ method: "notifications/vendor" }), response]),
  "the body has bytes that are not UTF-8": body((response) =>
    Buffer.concat([
      Buffer.from(`${JSON.stringify(response).slice(0, -2)},"note":"`),
      Buffer.of(0xe9),
      Buffer.from('"}}')
    ])
  ),
  "the response has a null error beside its result": {
    ...body((response) => ({ ...response, error: null })),
    official: "neither"
  },
  "the response has no jsonrpc member": { ...body(({ id, result }) => ({ id, result })), official: "neither" },
  "the result has unknown members": result((result) => ({ ...result, vendor: 1, _meta: { "x/y": null } })),
  "the result has members named task and status": result((result) => ({ ...result, task: "mine", status: "done" })),
  "the result says that it is complete": result((result) => ({ ...result, resultType: "complete" })),
  "the result has null members": {
    ...result((result) => ({ ...result, isError: null, structuredContent: null })),
    official: "neither"
  },
  "the result has an unknown kind of content": {
    ...result(({ content }) => ({ content: [...content, { type: "video", uri: "file:///a" }] })),
    official: "neither"
  },
  "the result has structured content only": {
    ...result(({ content }) => ({ structuredContent: content[0] })),
    use: async (client) => (await client.call()).replace("no content", "run 1 ✓")
  },
  "the result has 12 MB": result((result) => ({ ...result, structuredContent: { text: "x".repeat(12_000_000) } })),
  "the list's cursor is empty": lists({ nextCursor: "" }),
  "the list's cursor is null": { ...lists({ nextCursor: null }), official: "neither" },
  "the list's cursor is always the same": lists({ nextCursor: "end" }),
  "a tool is listed twice": lists({ tools: [WORK, WORK] }),
  "another tool has a name with spaces": lists({ tools: [WORK, { ...WORK, name: "my tool / 2" }] }),
  "another tool has a null schema": {
    ...lists({ tools: [WORK, { name: "other", inputSchema: null }] }),
    official: "neither"
  }
}
