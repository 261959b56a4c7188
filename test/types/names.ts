/** A caller can name results and handlers without the SDK. `types.test.ts` type-checks this file. */
import type { Effect } from "effect"
import type * as Mcp from "mcp-sessions"
import type * as Promised from "mcp-sessions/promise"

declare const session: Mcp.Session
declare const promised: Promised.Session
declare const completion: Parameters<Mcp.Session["complete"]>[0]

type Call<A> = Effect.Effect<A, Mcp.SessionError>

session.callTool("a") satisfies Call<Mcp.CallToolResult>
session.listTools() satisfies Call<Array<Mcp.Tool>>
session.listResources() satisfies Call<Array<Mcp.Resource>>
session.listResourceTemplates() satisfies Call<Array<Mcp.ResourceTemplateType>>
session.readResource("a") satisfies Call<Mcp.ReadResourceResult>
session.listPrompts() satisfies Call<Array<Mcp.Prompt>>
session.getPrompt("a") satisfies Call<Mcp.GetPromptResult>
session.complete(completion) satisfies Call<Mcp.CompleteResult>
promised.callTool("a") satisfies Promise<Promised.CallToolResult>
promised.listTools() satisfies Promise<Array<Promised.Tool>>

declare const elicitation: (input: { params: Mcp.ElicitRequestParams }) => Mcp.ElicitResult
declare const sampling: (input: { params: Mcp.CreateMessageRequestParams }) => Mcp.CreateMessageResult
declare const roots: () => Promised.ListRootsResult
declare const onProgress: (progress: Promised.Progress) => void

export const options: Mcp.Session.CallOptions = { onProgress, handlers: { elicitation, sampling, roots } }
export const promisedOptions: Promised.Session.CallOptions = { onProgress, handlers: { elicitation, sampling, roots } }
