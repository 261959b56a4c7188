// biome-ignore-all lint/suspicious/noTemplateCurlyInString: config files write their variables this way
import { execFileSync } from "node:child_process"
import { truncateSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"
import { pathToFileURL } from "node:url"
import { afterEach, describe, expect, it, vi } from "vitest"
import { parseMcpConfig, readMcpConfig } from "../../../src/adapters/promise/config.ts"
import { context, failure, fixture, folder, parseOne, read, readOne, save, url } from "./support.ts"

const MIB = 1024 * 1024
const library = { command: "uvx", args: ["library-mcp", "--shelf", "Café books", "12"], deny: ["burn"] }
const common = {
  library: { ...library, env: { LIBRARY_KEY: "k", RATE: "1.5" } },
  weather: { url: "https://weather.example.test/sse", type: "sse", headers: { Authorization: "Bearer k" } }
}
const expected = {
  "desktop.json": common,
  "chat.yaml": common,
  "codex.toml": {
    library: { ...library, env: { KEY: "k", PROMPT: "${KEY}" }, pool: { requestTimeout: 1500, openTimeout: 20_000 } },
    weather: {
      url: "https://weather.example.test/mcp",
      headers: { "X-Units": "metric", "X-City": "Oslo", Authorization: "Bearer k" }
    }
  }
}

afterEach(() => vi.unstubAllEnvs())

describe.each(Object.entries(expected))("%s", (name, servers) => {
  const text = fixture(name)

  it.each([
    ["as it is", name, text],
    ["with a byte order mark and CRLF", name, `\uFEFF${text.replaceAll("\n", "\r\n")}`],
    ["with blanks at the ends of lines", name, `\n${text.replaceAll("\n", " \n")}`],
    ["with its name in capitals", name.toUpperCase(), text]
  ])("gives its servers %s", async (_, file, content) => {
    expect(await read(file, content)).toStrictEqual({
      servers,
      skipped: [{ name: "retired", reason: expect.stringContaining("turned off") }]
    })
  })

  it.each([
    ["UTF-16", Buffer.from(`\uFEFF${text}`, "utf16le"), /line 1, column 1: the file is not UTF-8/],
    ["UTF-16 with no mark", Buffer.from(text.replace("é", "e"), "utf16le"), /line 1.*may be UTF-16/],
    ["Latin-1", Buffer.from(text, "latin1"), /line [568], column \d+: the file is not UTF-8/],
    ["a code fence", `\`\`\`\n${text}\`\`\`\n`, /line 1, column 1: .*Markdown code fence/],
    ["no-break spaces", text.replace(/([:=]) /, "$1\u00a0"), /line [12], .*no-break space/],
    ["an empty file", "\n", /the config is empty/]
  ])("names the cause for %s", async (_, content, message) => {
    expect((await failure(read(name, content))).message).toMatch(message)
  })
})

describe("syntax", () => {
  it.each([
    ["a.json", '{\n "a": 1\n "b": 2 }', /a\.json: line 3, column 2: a comma is missing/],
    ["a.json", '{\n"a": "C:\\Users" }', /line 2, column 6: .*backslash/],
    ["a.json", "{\n“a”: 1 }", /line 2, column 1: .*curly quotes/],
    ["a.json", '"mcpServers": {}', /line 1, column 13: .*braces must enclose/],
    ["a.json", "[]", /top level must be an object/],
    ["a.toml", 'a = 1\nb = "C:\\Users"', /line 2, .*single quotes/],
    ["a.toml", "a = 1\rb = 2", /line 1, .*LF or CRLF/],
    ["a.yml", "a:\n\tb: 1", /line 2, column 1: .*not with tabs/],
    ["a.yml", "a:\n  command: x\n\u00a0\u00a0disabled: true", /line 3, column 1: .*no-break space/],
    ["a.yml", "a: 1\na: 2", /line 2, column 1: this key is given twice/],
    ["a.yml", "a: 1\n---\nb: 2", /line 2, column 1: a second YAML document/],
    ["a.yml", "a: &a [*a]", /line 1, column 8: this alias is inside its own anchor/],
    ["a.yml", "a: 1\n]]]", /line 2, column 1: this is not expected here/],
    ["a.yml", "<<: 1", /a << must be followed by a map/],
    ["a.yml", "a: *b", /line 1, column 4: this alias has no anchor/],
    ["a.yml", "a: !secret b", /line 1, column 4: this tag is unknown/]
  ])("%s %j fails with its line and cause", async (name, text, message) => {
    expect((await failure(read(name, text))).message).toMatch(message)
  })

  it.each([
    ["a.jsonc", '// one\n{ "a": { /* two */ "command": "x", "args": [1.10, 12345678901234567890,], }, }'],
    ["a.yaml", "a:\r  command: x\r  args: [1.10, 12345678901234567890]\r---\r"],
    ["a.yaml", "base: &base { command: x }\nservers:\n  a:\n    <<: *base\n    args: [1.10, 12345678901234567890]"],
    ["a.toml", '[a]\ncommand = "x"\nargs = ["1.10", 12345678901234567890]']
  ])("%s %j keeps its numbers as typed", async (name, text) => {
    expect((await read(name, text)).servers).toEqual({ a: { command: "x", args: ["1.10", "12345678901234567890"] } })
  })

  it("minds a repeated JSON key only where it is read and the values differ", async () => {
    const text = `{ "theme": 1, "theme": 2, "servers": {
      "a": { "command": "x", "command": "x", "//": "one", "//": "two" },
      "b": { "command": "x", "disabledTools": ["rm"], "disabledTools": [] },
      "c": { "command": "x" },
      "c": { "command": "y" } } }`
    expect(await parseMcpConfig(`\uFEFF${text}`)).toEqual({
      servers: { a: { command: "x" } },
      skipped: [
        { name: "b", reason: "line 3, column 55: disabledTools is given twice" },
        { name: "c", reason: "line 5, column 7: the entry is given twice" }
      ]
    })
    const twoMaps = parseMcpConfig('{ "servers": { "a": {} }, "servers": {} }')
    expect((await failure(twoMaps)).message).toMatch(/column 27: servers is given twice/)
  })

  it.each([
    ["a.json", '{ "__proto__": { "command": "x", "env": { "__proto__": "y" } } }'],
    ["a.yaml", "__proto__: { command: x, env: { __proto__: y } }"],
    ["a.toml", '[__proto__]\ncommand = "x"\nenv = { __proto__ = "y" }']
  ])("%s keeps __proto__ as a plain name", async (name, text) => {
    const { servers } = await read(name, text)
    expect(JSON.stringify(servers)).toBe('{"__proto__":{"command":"x","env":{"__proto__":"y"}}}')
    expect(Object.getPrototypeOf(servers)).toBe(Object.prototype)
  })
})

describe("the process and the disk", () => {
  const entry = { command: "${CONFIG_TEST}", args: ["${userHome}", "${workspaceFolder}"] }

  it("read fills the context from the process, and a given env replaces the process's", async () => {
    vi.stubEnv("CONFIG_TEST", "x")
    expect(await readOne(entry, {})).toEqual({ command: "x", args: [homedir(), process.cwd()] })
    expect(await readOne(entry, { env: {} })).toMatch(/CONFIG_TEST, which is not set/)
  })

  it("parse uses neither", async () => {
    vi.stubEnv("CONFIG_TEST", "x")
    const path = save("token", "A=1")
    for (const args of [["${CONFIG_TEST}"], ["{env:CONFIG_TEST}"], ["${userHome}"], ["${workspaceFolder}"]]) {
      expect(await parseOne({ command: "x", args }, {})).toMatch(/not set/)
    }
    expect(await parseOne({ command: "x", env_vars: ["CONFIG_TEST"] }, {})).toMatch(/not set/)
    expect(await parseOne({ url, bearer_token_env_var: "CONFIG_TEST" }, {})).toMatch(/not set/)
    expect(await parseOne({ url, headers: { A: "$CONFIG_TEST" } }, {})).toEqual({ url, headers: { A: "$CONFIG_TEST" } })
    expect(await parseOne({ url, headers: { A: `{file:${path}}` } })).toMatch(/parse reads none/)
    expect(await parseOne({ command: "x", envFile: path })).toMatch(/parse reads none/)
  })

  it("follows files from the config's folder, and env wins over envFile", async () => {
    save("Oslo.env", `\uFEFF${fixture("library.env").replaceAll("\n", "\r\n")}${"\n".repeat(500_000)}!`)
    save("token", " ${KEY}\r\n")
    const env = { RATE: 3, FLOOR: null, A: "${file:token}", B: "{file:~/token}" }
    expect(await readOne({ command: "x", envFile: "${CITY}.env", env }, { ...context, home: folder })).toEqual({
      command: "x",
      env: { SHELF: "Café books", RATE: "3", A: "${KEY}", B: "${KEY}" }
    })
    expect(await readOne({ command: "x", envFile: "absent" })).toBe("envFile refers to a file: the file does not exist")
  })

  it("takes a file: URL, and refuses a bad path or context by name", async () => {
    expect(await readMcpConfig(pathToFileURL(save("a.json", "{}")))).toEqual({ servers: {}, skipped: [] })
    expect(await failure(readMcpConfig(join(folder, "absent")))).toMatchObject({ reason: "missing", option: "path" })
    expect(await failure(readMcpConfig(new URL(url)))).toMatchObject({ reason: "invalid", option: "path" })
    expect(await failure(parseMcpConfig({}, { envs: {} } as any))).toMatchObject({ option: "context.envs" })
    expect(await failure(parseMcpConfig({}, { env: { A: 1 } } as any))).toMatchObject({ option: "context.env" })
  })
})

describe("limits", () => {
  it("reads 16 MiB and no more", async () => {
    const text = `{}//${"x".repeat(16 * MIB - 4)}`
    expect((await read("big.json", text)).servers).toEqual({})
    expect((await failure(read("big.json", `${text}x`))).message).toMatch(/larger than 16 MiB/)
    expect((await failure(parseMcpConfig(`${text}x`))).message).toMatch(/larger than 16 MiB/)
  })

  it.skipIf(process.platform === "win32")("does not wait on a FIFO, or read a folder or a huge file", async () => {
    execFileSync("mkfifo", [join(folder, "fifo")])
    truncateSync(save("huge", ""), 1024 * MIB)
    expect((await failure(readMcpConfig(join(folder, "fifo")))).message).toMatch(/a pipe/)
    expect(await readOne({ command: "${file:fifo}" })).toMatch(/a pipe/)
    expect(await readOne({ command: "${file:.}" })).toMatch(/a folder/)
    expect(await readOne({ command: "x", envFile: "huge" })).toMatch(/larger than 1 MiB/)
  })

  it.each([
    ["a.json", "[".repeat(MIB)],
    ["a.yaml", "[".repeat(MIB)],
    ["a.yaml", "- ".repeat(MIB)],
    ["a.toml", `${"a.".repeat(MIB)}a = 1`],
    ["a.toml", `a = ${"[".repeat(MIB)}`]
  ])("refuses deep nesting in %s", async (name, text) => {
    expect((await failure(read(name, text))).message).toMatch(/line 1, .*more than 100 levels/)
  })

  it.each([
    ["lists", (below: string) => `[${below}, ${below}, ${below}]`],
    ["merges", (below: string) => `{ <<: [${below}, ${below}, ${below}] }`]
  ])("refuses YAML aliases that multiply through %s", async (_, level) => {
    const lines = Array.from({ length: 40 }, (_, index) => `a${index + 1}: &a${index + 1} ${level(`*a${index}`)}`)
    const text = ["a0: &a0 { k: v }", ...lines].join("\n")
    expect((await failure(read("a.yaml", text))).message).toMatch(/line \d+, .*aliases expanded/)
  })

  it("takes 1,000 aliases and no more", async () => {
    const text = (count: number) =>
      `base: &base { command: x }\nservers:\n${Array.from({ length: count }, (_, i) => `  s${i}: *base\n`).join("")}`
    expect(Object.keys((await read("a.yaml", text(1000))).servers)).toHaveLength(1000)
    expect((await failure(read("a.yaml", text(1001)))).message).toMatch(/more than 1000 aliases/)
  })

  it("bounds lists, variables and rules", async () => {
    const many = (count: number, value: unknown) =>
      Object.fromEntries(Array.from({ length: count }, (_, index) => [`name_${index}`, value]))
    expect((await failure(parseMcpConfig({ servers: many(10_001, {}) }))).message).toMatch(/more than 10000 items/)
    expect(await parseOne({ command: "x", args: Array(10_001).fill("") })).toMatch(/more than 10000 items/)
    expect(await parseOne({ command: "${/}".repeat(10_001) })).toMatch(/more than 10000 variables/)
    expect(await parseOne({ command: "${A}".repeat(17) }, { env: { A: "x".repeat(MIB) } })).toMatch(/more than 16 MiB/)
    expect((await failure(parseMcpConfig({ servers: many(2000, {}), tools: many(1000, false) }))).message).toMatch(
      /rules/
    )
    expect((await failure(parseMcpConfig(`[${"1,".repeat(500_001)}]`))).message).toMatch(/more than 500000 values/)
    const unclosed = "{env:".repeat(200_000) + "${".repeat(500_000)
    expect(await parseOne({ command: unclosed })).toEqual({ command: unclosed })
  })
})
