// biome-ignore-all lint/suspicious/noTemplateCurlyInString: config files write their variables this way
import { inspect } from "node:util"
import fc from "fast-check"
import { expect, it } from "vitest"
import { parseMcpConfig } from "../../../src/adapters/promise/config.ts"
import { InvalidConfig } from "../../../src/core/Errors.ts"
import { afterPrefix } from "../../../src/hub/internal/config/toolRules.ts"
import type { McpConfig } from "../../../src/hub/McpConfig.ts"
import { httpConnector, stdioConnector } from "../../../src/transport/internal/connectors.ts"
import { read, url } from "./support.ts"

const SECRET = "hunter2"
const context = { env: { KEY: SECRET, BROKEN: `${SECRET}\n\0x` } }
const options = { seed: 20_260_101, numRuns: 400 }

/** The outcome is a result that a hub can use, or `InvalidConfig`, and nothing that would be logged has the secret. */
const check = async (outcome: Promise<McpConfig>): Promise<void> => {
  const result = await outcome.catch((error: unknown) => {
    expect(error).toBeInstanceOf(InvalidConfig)
    expect(inspect(error)).not.toContain(SECRET)
  })
  for (const { reason } of result?.skipped ?? []) expect(reason).not.toContain(SECRET)
  for (const entry of Object.values(result?.servers ?? {})) {
    const connector =
      "url" in entry
        ? httpConnector("http", entry.url, { headers: entry.headers })
        : stdioConnector(entry.command, entry.args ?? [], { env: entry.env, cwd: entry.cwd })
    expect(connector._tag).toBe("Success")
  }
}

const texts = {
  "a.json": `{"servers":{"a":{"command":"${SECRET}","args":["${SECRET}"]},\n"b":{"url":"${url}?${SECRET}"}}}`,
  "a.toml": `[servers.a]\ncommand = "${SECRET}"\nargs = ['${SECRET}']\n[servers.b]\nurl = "${url}?${SECRET}"\n`,
  "a.yaml": `servers:\n  a:\n    command: ${SECRET}\n    args: ["${SECRET}"]\n  b:\n    url: ${url}?${SECRET}\n`
}
const noise = fc.oneof(
  fc.constantFrom(..."\"'\\{}[],:=#*&!|>%@`-\n\r\t\0 ", "${", "<<: ", "!!binary ", "---\n", "/*"),
  fc.string({ unit: "binary", maxLength: 4 })
)
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(3), noise), { minLength: 1, maxLength: 4 })

it.each(Object.entries(texts))("any damage to %s gives a result or a failure, and quotes no value", (name, text) =>
  fc.assert(
    fc.asyncProperty(edits, (changes) => {
      const damaged = changes.reduce((current, [place, removed, added]) => {
        const at = place % (current.length + 1)
        return current.slice(0, at) + added + current.slice(at + removed)
      }, text)
      return check(read(name, damaged, context))
    }),
    options
  )
)

it("so does any text", () =>
  fc.assert(
    fc.asyncProperty(fc.oneof(fc.string({ unit: "binary" }), fc.json()), (text) => check(parseMcpConfig(text))),
    options
  ))

it("and any value in any member", () => {
  const text = fc.constantFrom(
    ...[SECRET, `${SECRET}\n\0x`, `ftp://${SECRET}`, `https://me:${SECRET}@example.test`, "", "${KEY}", "${BROKEN}"],
    ...[`\${other:${SECRET}}`, `\${file:${SECRET}}`, `\${A:-\${${SECRET}}}`]
  )
  const name = fc.constantFrom("A", "", "__proto__", `Authorization: ${SECRET}`, `A=${SECRET}`)
  const value = fc.oneof(text, fc.array(text), fc.dictionary(name, text), fc.jsonValue({ maxDepth: 2 }))
  const member = fc.constantFrom(
    ..."command args env envFile cwd url type headers disabled tools disabledTools tool_timeout_sec".split(" "),
    ..."env_vars bearer_token_env_var env_http_headers headersHelper".split(" ")
  )
  const entry = fc
    .tuple(fc.constantFrom({ url }, { command: "x" }), fc.dictionary(member, value, { minKeys: 1, maxKeys: 2 }))
    .map(([target, rest]) => ({ ...target, ...rest }))
  return fc.assert(
    fc.asyncProperty(fc.array(entry), (entries) =>
      check(read("a.json", JSON.stringify({ servers: { ...entries } }), context))
    ),
    options
  )
})

it("a rule about full names matches the same tools as the patterns that it becomes", () => {
  const word = (letters: string) => fc.string({ unit: fc.constantFrom(...letters), minLength: 1, maxLength: 4 })
  const matches = (glob: string, name: string) =>
    new RegExp(`^${glob.replaceAll("?", ".").replaceAll("*", ".*")}$`).test(name)
  fc.assert(
    fc.property(word("a_*?"), word("a_"), word("a_"), (rule, prefix, tool) => {
      expect(afterPrefix(rule, prefix).some((rest) => matches(rest, tool))).toBe(matches(rule, prefix + tool))
    }),
    { ...options, numRuns: 3000 }
  )
})
