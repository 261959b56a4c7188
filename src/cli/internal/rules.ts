/** Tries `--allow` and `--deny` on lists of tools, as the hub would apply them. */
import type { Tool } from "@modelcontextprotocol/client"
import { namesOf } from "../../hub/internal/names.ts"
import { isAllowed, type ToolRules } from "../../hub/internal/toolRules.ts"
import type { ServerSettings, Target } from "../../proxy/settings.ts"
import type { Finding } from "./survey.ts"

export const NO_RULES: ToolRules = { allow: undefined, deny: [], idempotent: [] }

const allowedTools = ({ isMerged }: Target, rules: ToolRules, finding: Finding): ReadonlyArray<Tool> => {
  const server = { ...namesOf(finding.name), ...rules, namesAnyServer: isMerged }
  return finding.error ? [] : finding.tools.filter(({ name }) => isAllowed(server, name))
}

/** The findings of a survey with `NO_RULES`, as they are with the command's. */
export const applyRules = ({ target, rules }: ServerSettings, findings: ReadonlyArray<Finding>): Array<Finding> =>
  findings.map((finding) => (finding.error ? finding : { ...finding, tools: allowedTools(target, rules, finding) }))

/** A sentence for each name that matches no tool. There is none while a server is down, since the tool may be that one's. */
export const unmatchedRules = ({ target, rules }: ServerSettings, findings: ReadonlyArray<Finding>): Array<string> => {
  if (findings.some(({ error }) => error)) return []
  const matchesNothing = (pattern: string): boolean =>
    findings.every((each) => allowedTools(target, { ...NO_RULES, allow: [pattern] }, each).length === 0)
  return (["allow", "deny"] as const).flatMap((flag) =>
    [...new Set(rules[flag])].filter(matchesNothing).map((pattern) => {
      const cure = pattern.includes(",") ? ` Repeat --${flag} for each name.` : ""
      return `--${flag} ${JSON.stringify(pattern)} matches no tool.${cure}`
    })
  )
}
