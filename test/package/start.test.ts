/**
 * What only the build does. Loading is most of a start, so the count of what a program loads notices a slower start
 * without a clock.
 */
import { execFile } from "node:child_process"
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join, resolve } from "node:path"
import { fileURLToPath } from "node:url"
import { promisify } from "node:util"
import { afterAll, describe, expect, it } from "vitest"
import manifest from "../../package.json" with { type: "json" }
import { pathOf, startServer } from "../bench/client/processes.ts"
import { BIN } from "../cli/support/command.ts"

/** A project in which "mcp-sessions" is the built package. */
const project = mkdtempSync(resolve(".cache/start-"))
const installed = join(project, "node_modules/mcp-sessions")
mkdirSync(installed, { recursive: true })
cpSync(dirname(dirname(BIN)), join(installed, "dist"), { recursive: true, filter: (path) => !path.endsWith(".d.ts") })
cpSync("package.json", join(installed, "package.json"))
cpSync(pathOf("start"), join(project, "start.js"))
writeFileSync(join(project, "package.json"), JSON.stringify({ type: "module" }))
afterAll(() => rmSync(project, { recursive: true }))

const node = (...args: Array<string>) => promisify(execFile)(process.execPath, args, { cwd: project })
const evaluate = async (code: string): Promise<any> =>
  JSON.parse((await node("--input-type=module", "-e", code)).stdout)

/** What a program has loaded that made one call through a pool. */
const loadedBy = async (contender: string) => {
  await using server = await startServer()
  const { stderr } = await node("-r", resolve("test/package/startProbe.cjs"), "start.js", contender, server.url("json"))
  const urls: Array<string> = JSON.parse(stderr)
  const files = urls
    .filter((url) => url.startsWith("file:") && url.includes("/node_modules/"))
    .map((url) => ({
      owner: /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(url)![1]!,
      text: readFileSync(fileURLToPath(url), "utf8")
    }))
  const own = files.filter(({ owner }) => owner === manifest.name)
  return {
    hasNodeFetch: urls.includes("node:internal/deps/undici/undici"),
    packages: [...new Set(files.map(({ owner }) => owner))].sort(),
    modules: files.length,
    bytes: files.reduce((sum, { text }) => sum + text.length, 0),
    // The bundler names each source in a comment.
    sources: own.flatMap(({ text }) => [...text.matchAll(/^\/\/ src\/(\S+)$/gm)].map((match) => match[1]!))
  }
}

const PACKAGES = [
  "cross-spawn",
  "effect",
  "eventsource-parser",
  "isexe",
  "mcp-sessions",
  "path-key",
  "shebang-command",
  "shebang-regex",
  "undici",
  "which"
]

/** The Promise API exports two of the host's errors, and two synchronous functions that only check options. */
const BEHIND_EXPORTS = [
  "server/AgentServer.ts",
  "server/ElicitationError.ts",
  "server/HostError.ts",
  "server/internal/agent/factories.ts",
  "server/internal/conversation/typed.ts",
  "server/internal/tasks/options.ts"
]

describe.each([
  { contender: "effect", modules: 240, bytes: 5_400_000, exported: [] },
  { contender: "promise", modules: 240, bytes: 5_400_000, exported: BEHIND_EXPORTS }
])("a program that uses only the pool, by the API $contender", ({ contender, modules, bytes, exported }) => {
  it("loads no host, hub, store or OAuth, and stays within its budget", async () => {
    const loaded = await loadedBy(contender)
    expect(loaded.sources).toContain("client/internal/pool.ts")
    const foreign = loaded.sources.filter((path) => /^(server|relay|proxy|hub|store|cli)\/|oauthFlow/.test(path))
    expect([...new Set(foreign)].sort()).toEqual(exported)
    expect(loaded.packages).toEqual(PACKAGES)
    expect(loaded.hasNodeFetch).toBe(false)
    expect(loaded.modules).toBeLessThanOrEqual(modules)
    expect(loaded.bytes).toBeLessThanOrEqual(bytes)
  })
})

describe("the built package", () => {
  it("exports the names that the source does, and one value for a name that several entry points have", async () => {
    const entries = Object.keys(manifest.exports)
      .filter((entry) => !entry.endsWith(".json"))
      .map((entry) => join(manifest.name, entry))
    const { names, shared } = await evaluate(`
      const modules = await Promise.all(${JSON.stringify(entries)}.map((entry) => import(entry)))
      const [root, promise, server] = await Promise.all(["", "/promise", "/server"].map((to) => import("mcp-sessions" + to)))
      const shared = [root, server].flatMap((module) =>
        Object.keys(module).filter((name) => module[name] === promise[name] || module[name].prototype instanceof Error)
          .map((name) => [name, module[name] === promise[name]]))
      console.log(JSON.stringify({ names: modules.map(Object.keys), shared: Object.fromEntries(shared) }))`)
    const sources = await Promise.all(entries.map((entry) => import(entry)))
    expect(names).toEqual(sources.map((module) => Object.keys(module).sort()))
    expect(shared).toMatchObject({ Endpoint: true, OutcomeUnknown: true, InvalidConfig: true, HostError: true })
    expect(Object.values(shared)).not.toContain(false)
  })

  it("works with the user's SDK and undici, and loads the host, the hub and the relay when they are used", async () => {
    const seen = await evaluate(`
      import { agentServer, createSessionHost, createSessionHub, createSessionPool, Endpoint, HookError } from "mcp-sessions/promise"
      const { McpServer } = await import("@modelcontextprotocol/server")
      const { Client, OAuthError, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client")
      const { Agent } = await import("undici")
      const agent = agentServer({ name: "agent", run: ({ request }) => request })
      const seen = {}
      const host = await createSessionHost({ server: (connection) => {
        const server = agent(connection)
        seen.isSdkServer = server instanceof McpServer
        return server
      } })
      const { url } = await host.listen({ port: 0 })
      const dispatcher = new Agent().on("connect", () => { seen.isDispatched = true })
      const pool = await createSessionPool({ endpoint: Endpoint.http(url, { dispatcher }) })
      const hub = await createSessionHub({ servers: { one: { url } } })
      seen.hub = (await hub.session().callTool("one__agent", { request: "hub" })).content[0].text
      const { fetch, transport } = pool.session()
      for (const [request, way] of [["transport", transport()], ["fetch", new StreamableHTTPClientTransport(new URL(url), { fetch })]]) {
        const client = new Client({ name: "framework", version: "1" })
        await client.connect(way)
        seen[request] = (await client.callTool({ name: "agent", arguments: { request } })).content[0].text
        await client.close()
      }
      const authProvider = { tokens: () => { throw new OAuthError("invalid_grant", "no") }, clientInformation() {} }
      const refused = await createSessionPool({ endpoint: Endpoint.http(url), authProvider })
      seen.oauth = await refused.session().ping().catch((error) => error instanceof HookError && error.message)
      for (const each of [refused, hub, pool, host]) await each.shutdown()
      await dispatcher.close()
      console.log(JSON.stringify(seen))`)
    expect(seen).toEqual({
      isSdkServer: true,
      isDispatched: true,
      hub: "hub",
      transport: "transport",
      fetch: "fetch",
      oauth: expect.stringContaining("was refused with invalid_grant")
    })
  })

  it("leaves the global dispatcher to Node, whose fetch then takes a content-length", async () => {
    await using server = await startServer()
    const seen = await evaluate(`
      import { createSessionPool, Endpoint } from "mcp-sessions/promise"
      const url = "${server.url("json")}"
      const pool = await createSessionPool({ endpoint: Endpoint.http(url) })
      await pool.session().callTool("echo", { text: "a" })
      await pool.shutdown()
      const isInstalled = Symbol.for("undici.globalDispatcher.1") in globalThis
      const body = JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" })
      const response = await fetch(url, { method: "POST", headers: { "content-length": String(body.length) }, body })
      console.log(JSON.stringify({ isInstalled, isAnswered: response.status < 500 }))`)
    expect(seen).toEqual({ isInstalled: false, isAnswered: true })
  })
})
