/** The pool and the two official clients behind one face, each with its default options. */
import * as Sdk2 from "@modelcontextprotocol/client"
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio"
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js"
import { SSEClientTransport as Sse1 } from "@modelcontextprotocol/sdk/client/sse.js"
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js"
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"

export type Address =
  | { readonly transport: "http" | "sse"; readonly url: string }
  | { readonly transport: "stdio"; readonly command: string; readonly args: Array<string> }

export interface AnyClient {
  /** The names of the tools. */
  readonly list: (timeout?: number) => Promise<Array<string>>
  /** Calls the tool `work`, and gives the text of the first item of its result. */
  readonly call: (onProgress?: () => void) => Promise<string>
  readonly close: () => Promise<void>
}

const textOf = ({ content }: any): string => content[0]?.text ?? "no content"

const endpointOf = (address: Address): Endpoint =>
  address.transport === "stdio"
    ? Endpoint.stdio(address.command, address.args)
    : Endpoint[address.transport](address.url)

const pool = async (address: Address, limit: number): Promise<AnyClient> => {
  const pool = await createSessionPool({ endpoint: endpointOf(address), logger: () => {} })
  const session = pool.session()
  return {
    list: async (timeout = limit) => (await session.listTools({ timeout })).map(({ name }) => name),
    call: async (onProgress) => textOf(await session.callTool("work", {}, { timeout: limit, onProgress })),
    close: () => pool.shutdown()
  }
}

const info = { name: "official", version: "1.0.0" }
const work = { name: "work", arguments: {} }

const official = (client: any, transport: unknown, limit: number, call: (options: object) => any): AnyClient => {
  let connecting: Promise<void> | undefined
  const connected = () => {
    connecting ??= client.connect(transport, { timeout: limit })
    return connecting
  }
  return {
    list: async (timeout = limit) => {
      await connected()
      return (await client.listTools(undefined, { timeout })).tools.map(({ name }: any) => name)
    },
    call: async (onprogress) => {
      await connected()
      return textOf(await call({ timeout: limit, onprogress }))
    },
    close: () => client.close()
  }
}

const sdk1 = async (address: Address, limit: number): Promise<AnyClient> => {
  const client = new Client1(info)
  const transport =
    address.transport === "stdio"
      ? new Stdio1({ ...address, stderr: "ignore" })
      : new { http: Http1, sse: Sse1 }[address.transport](new URL(address.url))
  return official(client, transport, limit, (options) => client.callTool(work, undefined, options))
}

const sdk2 = async (address: Address, limit: number): Promise<AnyClient> => {
  const client = new Sdk2.Client(info)
  const transport =
    address.transport === "stdio"
      ? new Stdio2({ ...address, stderr: "ignore" })
      : new { http: Sdk2.StreamableHTTPClientTransport, sse: Sdk2.SSEClientTransport }[address.transport](
          new URL(address.url)
        )
  return official(client, transport, limit, (options) => client.callTool(work, options))
}

/** Each is given the time, in milliseconds, that one request may take. */
export const clients = { pool, "1.x": sdk1, "2.x": sdk2 }
