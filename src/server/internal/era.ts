import { McpServer, Server } from "@modelcontextprotocol/server"
import type { HostedServer } from "../Connection.ts"

/** Whether it can speak revision 2026-07-28. One of SDK 1.x cannot, so its clients must be told to fall back. */
export const isModern = (server: HostedServer): server is McpServer | Server =>
  server instanceof McpServer || server instanceof Server
