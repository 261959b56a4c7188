import { once } from "node:events"
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { createServer } from "node:http"
import { type AddressInfo, connect } from "node:net"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { describe, expect, it, onTestFinished } from "vitest"
import { version } from "../../package.json" with { type: "json" }
import { freePort } from "../support/storeServers.ts"
import { eventually, launch, run, scratch } from "./support/command.ts"
import { configOf, startPuppet } from "./support/puppets.ts"
import { connected } from "./support/rawClient.ts"

const URL = "http://127.0.0.1:1/mcp"

const expectOneLine = async (args: ReadonlyArray<string>, words: RegExp, env?: NodeJS.ProcessEnv) => {
  const { code, stdout, stderr } = await run(args, env)
  expect(stderr).toMatch(/^mcp-sessions: [^\n]+\n$/)
  expect(stderr).toMatch(words)
  expect(stderr).not.toContain("s3cret")
  expect([code === 1 || code === 2, stdout]).toEqual([true, ""])
}

describe("one line names the cause and the cure of", () => {
  it.each<[string, RegExp]>([
    ["", /Give a command/],
    ["prxy", /no such command.*--help/],
    ["proxy", /no target. Give a URL/],
    ["proxy --", /no target/],
    [`proxy ${URL} --lisen=s3cret`, /no flag --lisen\. Did you mean --listen/],
    [`proxy ${URL} --listen 70000`, /--listen must be a port/],
    [`proxy ${URL} --listen 192.0.2.1:80`, /Set MCP_SESSIONS_TOKEN, or give --anonymous/],
    [`proxy ${URL} --admin 192.0.2.1:80`, /--admin .* Set MCP_SESSIONS_TOKEN/],
    [`proxy ${URL} --idle 90`, /--idle must be a duration.*90s/],
    [`proxy ${URL} --max-sessions 0`, /--max-sessions must be a whole number/],
    [`proxy ${URL} --mode both`, /--mode must be "session" or "shared"/],
    [`proxy ${URL} --header s3cret`, /--header must look like/],
    [`proxy ${URL} --header K:\${UNSET}`, /variable UNSET, which is not set/],
    [`proxy ${URL} --env K=s3cret`, /--env is for a command/],
    [`proxy ${URL} --listen 0 --forward-header Mcp-Session-Id`, /--forward-header must be/],
    [`proxy ${URL} --listen 0 --allow-host *`, /--allow-host must be/],
    [`proxy ${URL} --store mysql://u:s3cret@127.0.0.1:1`, /--store must be a URL that starts with/],
    [`proxy ${URL} --config mcp.json`, /two targets/],
    ["proxy http://u:s3cret@127.0.0.1:1", /user name or password.*--header/],
    ["proxy example.com/mcp?key=s3cret", /not a URL.*put -- before a command/],
    ["proxy mcp.json", /Put --config before a config file/],
    [`proxy ${URL} --listen 2 --admin 2`, /--listen and --admin have the same port/],
    ["proxy http://localhost:1/mcp --listen 1", /would call itself. Give --listen another port/],
    ["proxy --env UNSET -- node", /variable UNSET/],
    ["proxy -- no-such-program s3cret", /"no-such-program" was not found.*Install it/],
    ["check --config no-such-file.json", /does not exist/]
  ])("%j", (line, words) => expectOneLine(line.split(" ").filter(Boolean), words))

  it("a command in quotes", () => expectOneLine(["check", "--", "node s3cret"], /"node …" is one word.*quotes off/))

  it("a broken file", async () => {
    const path = join(scratch(), "mcp.json")
    writeFileSync(path, '{\n  "mcpServers": { "a": { "env": s3cret } }\n}')
    await expectOneLine(["proxy", "--config", path], /line 2.*Correct it/)
  })

  it.each(["--listen", "--admin"])("a port that is taken, in %s", async (flag) => {
    const server = createServer()
    await once(server.listen(0, "127.0.0.1"), "listening")
    onTestFinished(() => void server.close())
    const { port } = server.address() as AddressInfo
    await expectOneLine(["proxy", URL, flag, `${port}`], new RegExp(`:${port}.*taken.*Choose another.* with ${flag}`))
  })
})

it.each(["", "proxy", "check", "login", "types"])("%j has examples in its help", async (command) => {
  const { code, stdout } = await run([command, "--help"].filter(Boolean))
  expect(code).toBe(0)
  expect(stdout).toMatch(/[^\n]\n\nEXAMPLES\n[\s\S]*mcp-sessions \w+ /)
  expect(stdout).not.toContain("choices")
})

it("--version is the package's", async () => {
  expect((await run(["--version"])).stdout).toContain(version)
})

it("a child gets the variables of --env and no others, and its stderr is logged without them", async () => {
  const puppet = await startPuppet("stdio")
  const env = { PUPPET_SAYS: "s3cret\x1b[2J", OTHER: "1" }
  const script = 'console.error("It has", process.env.OTHER, process.env.PLAIN); import(process.argv[1])'
  const args = [
    "--env",
    "PUPPET_SAYS",
    "--env",
    "PLAIN=a=b",
    "--",
    process.execPath,
    "-e",
    script,
    ...puppet.target.slice(2)
  ]
  const { proxy } = await connected("stdio", args, "legacy", env)
  await eventually(() => expect(proxy.output.stderr).toMatch(/: It has undefined a=b\n.*: \*\*\*\n/))
})

it("HTTP_PROXY and NO_PROXY are honoured", async () => {
  const puppet = await startPuppet("http")
  let tunnels = 0
  const gateway = createServer().on("connect", ({ url = "" }, socket) => {
    tunnels++
    const onward = connect(Number(url.split(":")[1]), "127.0.0.1", () => socket.write("HTTP/1.1 200 OK\r\n\r\n"))
    socket
      .on("error", () => {})
      .pipe(onward.on("error", () => {}))
      .pipe(socket)
  })
  await once(gateway.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => void gateway.close())
  const HTTP_PROXY = `http://127.0.0.1:${(gateway.address() as AddressInfo).port}`

  expect([(await run(["check", ...puppet.target], { HTTP_PROXY, NO_PROXY: "127.0.0.1" })).code, tunnels]).toEqual([
    0, 0
  ])
  expect([(await run(["check", ...puppet.target], { HTTP_PROXY })).code, tunnels > 0]).toEqual([0, true])
  tunnels = 0
  await run(["check", puppet.target[0]!.replace("http:", "https:")], { HTTPS_PROXY: HTTP_PROXY })
  expect(tunnels).toBeGreaterThan(0)
})

describe("check", () => {
  it("warns of each name in --allow and --deny that matches no tool of any server", async () => {
    const config = configOf({ a: await startPuppet("http"), b: await startPuppet("http") })
    const rules = "--allow read,write --allow b__* --deny drop --deny dorp".split(" ")
    const { code, stdout, stderr } = await run(["check", ...rules, ...config])
    expect(stderr.split("\n")).toEqual([
      'warning: --allow "read,write" matches no tool. Repeat --allow for each name.',
      'warning: --deny "dorp" matches no tool.',
      ""
    ])
    expect([code, stdout]).toEqual([0, expect.stringMatching(/^a .* 0 tools\nb .* 2 tools\n {2}read\n {2}write\n$/)])
  })

  it("does not fail for a server that a list beside the map turns off", async () => {
    const path = join(scratch(), "mcp.json")
    writeFileSync(path, JSON.stringify({ mcpServers: { old: { url: URL } }, mcp: { excluded: ["old"] } }))
    const { code, stdout } = await run(["check", "--config", path])
    expect([code, stdout]).toEqual([0, 'old is off: see "mcp.excluded" in the config file\n'])
  })

  it("suggests /mcp for a URL that is not found, unless it has that path", async () => {
    const [url = ""] = (await startPuppet("http", { intercept: (_, reply) => Boolean(reply.writeHead(404).end()) }))
      .target
    const { stdout } = await run(["check", ...configOf({ bare: { url: url.replace("/mcp", "") }, usual: { url } })])
    expect(stdout).toMatch(/^bare .* Check the URL\. Most servers answer at \/mcp\.\nusual .* Check the URL\.\n$/)
  })

  it("starts a silent child once, and says that it must serve stdio", async () => {
    const starts = join(scratch(), "starts")
    const deaf = `require("fs").appendFileSync(process.argv[1], "x"); process.stdin.resume()`
    const { stdout } = await run(["check", "--timeout", "1s", "--", process.execPath, "-e", deaf, starts])
    expect(stdout).toMatch(/ 1000 ms.*\. A command must serve MCP on stdio\./)
    // On a slow machine the child may be stopped before its first line.
    expect(existsSync(starts) ? readFileSync(starts, "utf8") : "").not.toBe("xx")
  })

  it("prints a server's state and tools, and leaves no session", async () => {
    const puppet = await startPuppet("stdio")
    const { code, stdout } = await run(["check", "--deny", "drop", ...puppet.target])
    expect(stdout).toMatch(/ is up: \d+ 1, 2025-11-25, 2 tools\n {2}read\n {2}write\n$/)
    expect([code, puppet.sessions()]).toEqual([0, []])
  })

  it("reports every server of a file, and exits with 1 if one fails", async () => {
    const [up, off] = [await startPuppet("http", { eras: "modern" }), { url: URL, disabled: true }]
    expect((await run(["check", ...configOf({ up, off })])).code).toBe(0)

    const down = { url: `http://127.0.0.1:${await freePort()}/mcp?key=s3cret` }
    const config = configOf({ up, down, absent: { command: "no-such-program" }, off, bad: { url: `\${UNSET}` } })
    const { code, stdout, stderr } = await run(["check", "--json", ...config])
    const { servers } = JSON.parse(stdout)
    expect([code, stderr]).toEqual([1, "mcp-sessions: 3 of 5 failed.\n"])
    expect(servers.map(({ name, state }: any) => `${name} ${state}`)).toEqual([
      "up up",
      "down down",
      "absent down",
      "off off",
      "bad skipped"
    ])
    expect(servers[0]).toMatchObject({
      revision: "2026-07-28",
      tools: [{ name: "read" }, { name: "write" }, { name: "drop" }]
    })
    expect(servers[1].error).toEqual({ tag: "Unavailable", message: "could not reach the server: ECONNREFUSED." })
    expect(stdout).not.toContain("s3cret")
  })
})

describe("types", () => {
  it("gives the tools of a config file their merged names", async () => {
    const { code, stdout } = await run(["types", "--allow", "read", ...configOf({ files: await startPuppet("stdio") })])
    expect([code, stdout.match(/files__\w+/g)]).toEqual([0, ["files__read"]])
  })

  it("gives a slow reader the whole module", async () => {
    const tools = Array.from({ length: 200 }, (_, n) => ({
      name: `t${n}`,
      description: "x".repeat(2000),
      inputSchema: {}
    }))
    const { child, output, exited } = launch(["types", ...(await startPuppet("http", { tools })).target])
    child.stdout.pause()
    // Longer than the command waits for its last output when it exits.
    await once(child.stdout, "readable").then(() => sleep(2500))
    child.stdout.removeAllListeners("readable").resume()
    expect([await exited, output.stdout.includes("t99"), output.stdout.length > 400_000]).toEqual([0, true, true])
  })

  it("prints no module if a server fails", async () => {
    const config = configOf({ files: await startPuppet("http"), absent: { command: "no-such-program" } })
    await expectOneLine(["types", ...config], /absent: could not start/)
  })
})
