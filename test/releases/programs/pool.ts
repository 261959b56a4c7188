/** A pool that retains its sessions in a store, and makes the calls that its parent asks for. */
import { createSessionPool, Endpoint, type Identity } from "mcp-sessions/promise"
import { answerParent, options } from "./parent.ts"

const { url, store, namespace } = options
const pool = await createSessionPool({ endpoint: Endpoint.http(url), store, namespace, retain: "1 hour" })

answerParent({
  callTool: async (identity: Identity, name: string, args?: object) => {
    const [block] = (await pool.session(identity).callTool(name, args)).content
    return block?.type === "text" ? block.text : block
  },
  info: async (identity: Identity) => {
    const { sessionId, revision, server, capabilities, instructions } = await pool.session(identity).info()
    return { sessionId, revision, server, capabilities, instructions }
  },
  close: pool.close,
  closeAll: pool.closeAll,
  shutdown: pool.shutdown
})
