/** Where `install.sh` has put the servers. It does not need vitest, so the report of skipped tests uses it too. */
import { existsSync } from "node:fs"
import { join, resolve } from "node:path"
import { fileURLToPath } from "node:url"
import { skipsProgram } from "../../support/outsidePrograms.ts"

/** Each of the script's environments, and the servers in it. */
export const ENVIRONMENTS = {
  python: "the Python SDK 1.28, FastMCP and OpenAI Agents",
  "python-old": "the Python SDK 1.9",
  go: "gopls"
} as const

export type Environment = keyof typeof ENVIRONMENTS

const FOLDER = resolve(
  process.env.MCP_SESSIONS_SERVERS || fileURLToPath(new URL("../../../.cache/servers", import.meta.url))
)

export const whyNotInstalled = (environment: Environment): string | undefined =>
  existsSync(join(FOLDER, environment, "installed.txt"))
    ? undefined
    : `${join(FOLDER, environment)} is not installed (run: bash test/foreign/install.sh)`

/** For `describe.skipIf`. */
export const skips = (environment: Environment): boolean => skipsProgram(whyNotInstalled(environment))

/** The folder of an environment's programs. Throws if it is not installed. */
export const binOf = (environment: Environment): string => {
  const reason = whyNotInstalled(environment)
  if (reason) throw new Error(`This test needs ${ENVIRONMENTS[environment]}, but ${reason}.`)
  return join(FOLDER, environment, "bin")
}
