// biome-ignore-all lint/suspicious/noTemplateCurlyInString: config files write their variables this way
import { sep } from "node:path"
import { describe, expect, it } from "vitest"
import { parseMcpConfig } from "../../../src/adapters/promise/config.ts"
import { context, failure, parseOne, url } from "./support.ts"

const x = { command: "x" }

describe("the map", () => {
  it.each([
    { mcpServers: { a: x }, servers: { b: x } },
    { servers: { a: x }, mcp: { servers: { b: x } } },
    { mcp: { servers: { a: x } }, context_servers: { b: x } },
    { "mcp.servers": { a: x } },
    { context_servers: { a: x }, mcp_servers: { b: x } },
    { mcp_servers: { a: x }, mcp: { b: x } },
    { mcpServers: null, mcp: { a: x, excluded: [], _comment: "text" } },
    { $schema: url, a: x }
  ])("is found in %j", async (config) => {
    expect(await parseMcpConfig(config)).toEqual({ servers: { a: x }, skipped: [] })
  })

  it("may be empty, but not absent or a list", async () => {
    expect(await parseMcpConfig({ theme: "dark", mcpServers: null })).toEqual({ servers: {}, skipped: [] })
    expect(await failure(parseMcpConfig({ a: x, theme: "dark" }))).toMatchObject({ reason: "missing" })
    expect((await failure(parseMcpConfig({ servers: [x] }))).message).toMatch(/servers must be an object/)
  })

  it("may have servers with the names of settings", async () => {
    const servers = { tools: x, permission: x, allowed: x }
    expect((await parseMcpConfig(servers)).servers).toEqual(servers)
    expect((await parseMcpConfig({ mcp: servers })).servers).toEqual(servers)
  })
})

describe("an entry", () => {
  it.each([
    [{ command: "my server --flag", args: [], env: null, timeout: 5 }, { command: "my server --flag" }],
    [
      { command: ["x", "a"], args: [1, true], cwd: "./${CITY}" },
      { command: "x", args: ["a", "1", "true"], cwd: "./Oslo" }
    ],
    [
      { ...x, url: "", environment: { A: 1, B: null } },
      { ...x, env: { A: "1" } }
    ],
    [{ serverUrl: ` ${url} `, type: "streamableHttp" }, { url }],
    [{ httpUrl: url, url: `${url}/sse` }, { url }],
    [
      { URL: url, transport: "SSE" },
      { url, type: "sse" }
    ],
    [
      { url, transportType: "sse", autoApprove: ["a"], alwaysAllow: ["b"] },
      { url, type: "sse" }
    ],
    [
      { url, headers: { authorization: "old" }, bearer_token_env_var: "KEY" },
      { url, headers: { Authorization: "Bearer k" } }
    ],
    [
      { ...x, includeTools: [], disabled: "false" },
      { ...x, allow: [] }
    ],
    [
      { ...x, allow: ["a", "b"], enabled_tools: ["b", "c"] },
      { ...x, allow: ["b"] }
    ],
    [
      { ...x, deny: ["a"], excludeTools: ["b"], disabled_tools: ["a"] },
      { ...x, deny: ["a", "b"] }
    ],
    [{ ...x, tools: ["*"] }, x],
    [
      { ...x, tools: ["a"] },
      { ...x, allow: ["a"] }
    ],
    [
      { ...x, tools: { a: { enabled: false }, b: {}, c: false } },
      { ...x, deny: ["a", "c"] }
    ]
  ])("%j is read", async (given, entry) => {
    expect(await parseOne(given)).toStrictEqual(entry)
  })

  it.each([
    [{ command: "${UNSET}", disabled: true }, "turned off by disabled"],
    [{ ...x, Enabled: "no" }, "turned off by enabled"],
    [{ ...x, disabled: "maybe" }, "disabled must be true or false"],
    [{ url, headersHelper: "sign" }, "headersHelper runs a program"],
    [{ ...x, sandboxEnabled: true }, "asks for a sandbox"],
    [{ ...x, disabledTools: "rm" }, "disabledTools must be a list"],
    ["x", "the entry must be an object"],
    [{}, "no command and no url"],
    [{ ...x, url }, "both command and url"],
    [{ command: [] }, "command is empty"],
    [{ ...x, args: "a b" }, "args must be a list"],
    [{ ...x, args: ["\0"] }, "NUL"],
    [{ ...x, env: { "A=1": "" } }, "env has a name"],
    [{ ...x, tool_timeout_sec: 0 }, "tool_timeout_sec must be a number of seconds"],
    [{ url: "wss://example.test" }, "WebSocket"],
    [{ url, type: "ws" }, "WebSocket"],
    [{ url: "localhost:3000" }, "starts with http://"],
    [{ url: "https://me:pass@example.test" }, "a user name or a password"],
    [{ url, headers: { A: "a\nb" } }, "the header a has a line break"],
    [{ url, headers: { A: "Bearer\u00a0k" } }, "the header A has a no-break space"],
    [{ command: "${UNSET}" }, "command needs the variable UNSET"],
    [{ command: "${constructor}" }, "which is not set"],
    [{ command: "${input:id}" }, "needs the input id"],
    [{ command: "${config:editor}" }, "unknown kind"],
    [{ command: "${A:-${KEY}}" }, "inside another"]
  ])("%j is skipped, and no other", async (bad, reason) => {
    expect(await parseMcpConfig({ servers: { bad, good: x } }, context)).toEqual({
      servers: { good: x },
      skipped: [{ name: "bad", reason: expect.stringContaining(reason) }]
    })
  })
})

describe("variables", () => {
  const env = { A: "a", EMPTY: "", AGAIN: "$& ${A} $A" }
  const given = { env, inputs: { "my-id": "i" }, home: "/me", workspaceFolder: "/work/app" }

  it.each([
    ["${A}${env:A}{env:A}$A", "aaaa"],
    ["${A:-b} ${B:-b:-c} ${EMPTY:-d} ${B:-}${EMPTY}", "a b:-c d "],
    ["${input:my-id} ${userHome} ${workspaceFolder} ${workspaceFolderBasename}", "i /me /work/app app"],
    ["${/}${pathSeparator}", sep + sep],
    ["${AGAIN}", env.AGAIN],
    ['pa$$word $B {{USER}} {"a":1} ${open', 'pa$$word $B {{USER}} {"a":1} ${open']
  ])("%s becomes %s", async (text, value) => {
    expect(await parseOne({ ...x, env: { V: text } }, given)).toEqual({ ...x, env: { V: value } })
  })

  it("leaves the child a bare $V in args, and a ${V} that its own env defines", async () => {
    const entry = { ...x, env: { A: "own" } }
    expect(await parseOne({ ...entry, args: ["$AGAIN", "${A}", "${env:A}"] }, given)).toEqual({
      ...entry,
      args: ["$AGAIN", "${A}", "a"]
    })
  })
})

describe("settings beside the map", () => {
  it.each([
    [{ mcp: { allowed: ["b"] } }, "the server is not in mcp.allowed"],
    [{ mcp: { allowed: ["a"], excluded: ["a"] } }, "the server is in mcp.excluded"],
    [{ disabledMcpjsonServers: ["a"] }, "the server is in disabledMcpjsonServers"],
    [{ mcp: { allowed: ["a"], excluded: ["b"] } }, x],
    [{ tools: { write: false, "b_*": false, sandbox: "docker" } }, x],
    [{ tools: { "a*": false } }, { ...x, allow: [] }],
    [{ tools: { "*": false, a_read: true } }, { ...x, allow: ["read"] }],
    [{ tools: { "*": false, "a_*": true, a_rm: false } }, { ...x, deny: ["rm"] }],
    [{ tools: { "*_rm": false, "?_v?": false } }, { ...x, deny: ["*_rm", "rm", "v*"] }],
    [
      { tools: { a_rm: false }, permission: { "*": "ask", a_mv: "deny" } },
      { ...x, deny: ["rm", "mv"] }
    ],
    [{ permission: "deny" }, { ...x, allow: [] }],
    [{ tools: { exclude: ["rm", "a__mv", "b__cp"] } }, { ...x, deny: ["rm", "mv"] }],
    [{ permissions: { deny: ["Bash(rm *)", "mcp__a__rm", "mcp__b"] } }, { ...x, deny: ["rm"] }],
    [{ permissions: { deny: ["mcp__a"] } }, { ...x, deny: ["*"] }]
  ])("%j is honoured", async (settings, outcome) => {
    expect(await parseOne(x, context, settings)).toStrictEqual(outcome)
  })

  it.each([{ mcp: { excluded: "a" } }, { tools: { "a_*": 0 } }, { permission: { a_rm: "never" } }])(
    "%j cannot be honoured, and fails the config",
    async (settings) => {
      expect((await failure(parseOne(x, context, settings))).message).toMatch(/must be/)
    }
  )
})
