import { execFileSync } from "node:child_process"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { binOf } from "./installed.ts"
import { type Program, scratchFolder } from "./realServer.ts"

/** gopls in a module with no imports. It can download no module or toolchain, and its telemetry is off. */
export const gopls = (...flags: Array<string>): Program => {
  const bin = binOf("go")
  const home = scratchFolder()
  const cwd = join(home, "shop")
  mkdirSync(cwd)
  writeFileSync(join(cwd, "go.mod"), "module shop\n\ngo 1.21\n")
  writeFileSync(join(cwd, "shop.go"), "package shop\n\nfunc CheckOut() {}\n")
  const env = { HOME: home, PATH: bin, GOPROXY: "off", GOSUMDB: "off", GOTOOLCHAIN: "local", CGO_ENABLED: "0" }
  execFileSync(join(bin, "go"), ["telemetry", "off"], { env })
  return { command: join(bin, "gopls"), args: ["mcp", ...flags], cwd, env }
}
