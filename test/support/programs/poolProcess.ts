// A pool in a process of its own, which runs the calls that its parent sends.
import { createSessionPool, Endpoint } from "mcp-sessions/promise"

const [url, store] = process.argv.slice(2)
const pool = await createSessionPool({ endpoint: Endpoint.http(url), store, logger: () => {} })
const session = pool.session({ principal: "alice@example.com", headers: { authorization: "Bearer top-secret" } })

process.on("message", ({ id, name, args }: any) => {
  const result =
    name === "info" ? session.info() : session.callTool(name, args).then(({ content }: any) => content[0].text)
  result.then(
    (value) => process.send!({ id, value }),
    (error) => process.send!({ id, value: `${error._tag}: ${error.reason}` })
  )
})
process.on("disconnect", () => process.exit())
process.send!("ready")
