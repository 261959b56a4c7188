/** `mcp-sessions check TARGET` */

import type { Implementation } from "@modelcontextprotocol/client"
import { Console, Effect } from "effect"
import { Command } from "effect/cli"
import { turnedOffBy } from "../../../hub/internal/config/skipped.ts"
import { inCommandsWords, withoutServerName } from "../../../proxy/failures.ts"
import { isUnansweredOpen } from "../../../proxy/servers.ts"
import { addressOf, type ConfigEntry, type Target } from "../../../proxy/settings.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import { causeIn } from "../../../transport/internal/wording.ts"
import { failure } from "../failures.ts"
import { toggle } from "../flags.ts"
import { oneLine, print } from "../output.ts"
import { applyRules, NO_RULES, unmatchedRules } from "../rules.ts"
import { type Finding, NEEDS_STDIO, survey } from "../survey.ts"
import { readServerSettings, targetFlags } from "../target.ts"

/** One server, as `--json` prints it. */
interface Report {
  readonly name: string
  readonly address?: string
  /** `off`: the config file turns it off, which is no failure. `skipped`: its entry cannot be used. */
  readonly state: "up" | "down" | "off" | "skipped"
  readonly server?: Implementation | undefined
  readonly revision?: string | undefined
  readonly tools?: ReadonlyArray<{ readonly name: string; readonly description?: string | undefined }>
  readonly error?: { readonly tag: string; readonly message: string }
}

const hintFor = (entry: ConfigEntry, error: SessionError): string | undefined => {
  if ("command" in entry) return isUnansweredOpen(error) ? NEEDS_STDIO : undefined
  const isWrongPath = error._tag === "RequestError" && (error.status === 404 || error.status === 405)
  const hasUsualPath = /\/(mcp|sse)\/?$/.test(addressOf(entry))
  return isWrongPath && !hasUsualPath ? "Most servers answer at /mcp." : undefined
}

const reportOf = ({ servers }: Target, finding: Finding): Report => {
  const entry = servers[finding.name] as ConfigEntry
  const named = { name: finding.name, address: addressOf(entry) }
  if (finding.error) {
    const { _tag: tag } = finding.error
    // Nothing was called, so what a pool says about repeating a call does not apply.
    const cause = withoutServerName(inCommandsWords(causeIn(finding.error)))
    const hint = hintFor(entry, finding.error)
    const message = hint ? `${cause.replace(/\.$/, "")}. ${hint}` : cause
    return { ...named, state: "down", error: { tag, message } }
  }
  const { server, revision, tools } = finding
  return {
    ...named,
    state: "up",
    server,
    revision,
    tools: tools.map(({ name, description }) => ({ name, description }))
  }
}

const reportOfSkipped = (skipped: Target["skipped"][number]): Report => {
  const setting = turnedOffBy.get(skipped)
  const message = setting === undefined ? skipped.reason : `see ${JSON.stringify(setting)} in the config file`
  return {
    name: skipped.name,
    state: setting === undefined ? "skipped" : "off",
    error: { tag: "InvalidConfig", message }
  }
}

const linesOf = ({ name, address, state, server, revision, tools = [], error }: Report): ReadonlyArray<string> => {
  const counted = `${tools.length} ${tools.length === 1 ? "tool" : "tools"}`
  const about =
    error?.message ?? [server && `${server.name} ${server.version}`, revision, counted].filter(Boolean).join(", ")
  const described = tools.map((tool) => [tool.name, excerpt(tool.description ?? "", 80)].filter(Boolean).join(": "))
  const heading = `${name}${address ? ` (${address})` : ""} is ${state}: ${about}`
  return [oneLine(heading), ...described.map((line) => `  ${oneLine(line)}`)]
}

export const check = Command.make(
  "check",
  { ...targetFlags, json: toggle("json", "Print JSON") },
  Effect.fnUntraced(function* (flags) {
    const settings = yield* readServerSettings(flags)
    const { target } = settings
    const unruled = yield* survey({ ...settings, rules: NO_RULES })
    for (const warning of unmatchedRules(settings, unruled)) yield* Console.error(`warning: ${oneLine(warning)}`)
    const findings = applyRules(settings, unruled)
    const servers = [...findings.map((each) => reportOf(target, each)), ...target.skipped.map(reportOfSkipped)]
    const failed = servers.filter(({ state }) => state === "down" || state === "skipped")
    yield* print(`${flags.json ? JSON.stringify({ servers }, null, 2) : servers.flatMap(linesOf).join("\n")}\n`)
    if (servers.length === 0) return yield* failure("The config file has no servers.")
    if (failed.length > 0) return yield* failure(`${failed.length} of ${servers.length} failed.`)
  })
).pipe(
  Command.withShortDescription("Connect, and print each server's state and tools"),
  Command.withDescription(
    "Connects to each server of TARGET, and prints its state and tools. Exits with 1 if one fails."
  ),
  Command.withExamples([
    { command: "mcp-sessions check http://127.0.0.1:8000/mcp" },
    { command: "mcp-sessions check -- python stdio_server.py" },
    { command: "mcp-sessions check --config mcp.json --json" }
  ])
)
