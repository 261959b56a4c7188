/** Tries `--allow` and `--deny` on lists of tools, with the code by which the hub applies them. */
import type { Tool } from "@modelcontextprotocol/client"
import { Effect, Stream } from "effect"
import { makeSession, type Run } from "../../client/internal/session/methods.ts"
import { readServer } from "../../hub/internal/server.ts"
import { type ToolRules, withToolRules } from "../../hub/internal/toolRules.ts"
import type { ServerSettings, Target } from "../../proxy/settings.ts"
import type { Finding } from "./survey.ts"

export const NO_RULES: ToolRules = { allow: undefined, deny: [], idempotent: [] }

const allowedTools = Effect.fnUntraced(function* (
  target: Target,
  rules: ToolRules,
  finding: Finding
): Effect.fn.Return<ReadonlyArray<Tool>, unknown> {
  if (finding.error) return []
  const { name, tools } = finding
  const server = yield* Effect.fromResult(readServer("operator", name, target.servers[name]))
  const ruled = { ...server, ...rules, namesAnyServer: target.isMerged }
  const calls = {
    run: (() => Effect.succeed(tools)) as Run,
    notifications: Stream.empty,
    subscribe: () => Stream.empty
  }
  return yield* makeSession(name, withToolRules(name, ruled, calls)).listTools()
}, Effect.orDie)

/** The findings of a survey with `NO_RULES`, as they are with the command's. */
export const applyRules = (
  { target, rules }: ServerSettings,
  findings: ReadonlyArray<Finding>
): Effect.Effect<ReadonlyArray<Finding>> =>
  Effect.forEach(findings, (finding) =>
    Effect.map(allowedTools(target, rules, finding), (tools) => (finding.error ? finding : { ...finding, tools }))
  )

/** A sentence for each name that matches no tool. There is none while a server is down, since the tool may be that one's. */
export const unmatchedRules = Effect.fnUntraced(function* (
  { target, rules }: ServerSettings,
  findings: ReadonlyArray<Finding>
) {
  const warnings: Array<string> = []
  if (findings.some(({ error }) => error)) return warnings
  for (const flag of ["allow", "deny"] as const) {
    for (const pattern of new Set(rules[flag])) {
      const matched = yield* Effect.forEach(findings, (each) =>
        allowedTools(target, { ...NO_RULES, allow: [pattern] }, each)
      )
      const cure = pattern.includes(",") ? ` Repeat --${flag} for each name.` : ""
      if (matched.flat().length === 0) warnings.push(`--${flag} ${JSON.stringify(pattern)} matches no tool.${cure}`)
    }
  }
  return warnings
})
