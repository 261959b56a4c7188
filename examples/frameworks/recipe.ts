import type { Session } from "mcp-sessions/promise"

/** Makes a framework's own MCP client, on top of a pooled session. */
export type Recipe = (input: { readonly session: Session; readonly url: string }) => Promise<{
  /** Runs a tool the way the framework does when a model asks for it. */
  readonly call: (tool: string) => Promise<unknown>
  readonly close: () => Promise<void>
}>
