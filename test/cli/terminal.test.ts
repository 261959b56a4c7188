/** The proxy in a real terminal, which util-linux's `script` provides. */
import { spawn } from "node:child_process"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { describe, expect, it, onTestFinished } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { awaitHangUp } from "../../src/cli/internal/terminal.ts"
import { isRunning } from "../support/processes.ts"
import { BIN, eventually, scratch, startProxy } from "./support/command.ts"
import { configOf, startPuppet } from "./support/puppets.ts"
import { HttpClient } from "./support/rawClient.ts"

const quoted = (word: string): string => `'${word.replaceAll("'", "'\\''")}'`

/** The shell passes a hang-up on, as an interactive one does, and stays to note the exit code. */
const startInTerminal = async (args: ReadonlyArray<string>) => {
  const folder = scratch()
  const command = [process.execPath, BIN, "proxy", "--listen", "0", ...args].map(quoted).join(" ")
  const lines = [`${command} &`, "trap 'kill -HUP $!' HUP", "echo $! >pid", "wait $!", "wait $!", "echo $? >code"]
  writeFileSync(join(folder, "shell"), lines.join("\n"))
  const env = { PATH: process.env.PATH, HOME: folder }
  const terminal = spawn("script", ["-qc", "exec sh shell", "/dev/null"], { cwd: folder, env })
  let screen = ""
  terminal.stdout.on("data", (text) => {
    screen += text
  })
  const read = (name: string): string => readFileSync(join(folder, name), "utf8").trim()
  onTestFinished(() => {
    terminal.kill("SIGKILL")
    if (isRunning(Number(read("pid")))) process.kill(Number(read("pid")), "SIGKILL")
  })
  await eventually(() => expect(screen).toMatch(/Serving MCP at \S+\s/))
  return {
    url: /Serving MCP at (\S+)/.exec(screen)![1]!,
    pid: Number(read("pid")),
    screen: () => screen,
    close: () => terminal.kill("SIGKILL"),
    code: () => read("code")
  }
}

describe.runIf(process.platform === "linux")("closing the terminal ends the proxy and its child, with 0", () => {
  it("for one server", async () => {
    const puppet = await startPuppet("stdio")
    const proxy = await startInTerminal(puppet.target)
    await new HttpClient(proxy.url).open()
    expect(puppet.sessions()).toHaveLength(1)
    proxy.close()
    await eventually(() => expect(proxy.code()).not.toBe(""))
    expect([proxy.code(), puppet.sessions()]).toEqual(["0", []])
  })

  it("with --config, where a SIGHUP from kill only reloads", async () => {
    const puppet = await startPuppet("stdio")
    const proxy = await startInTerminal(configOf({ puppet }))
    process.kill(proxy.pid, "SIGHUP")
    await eventually(() => expect(proxy.screen()).toContain("read again. No server has changed."))
    await new HttpClient(`${proxy.url}/puppet`).open()
    expect(puppet.sessions()).toHaveLength(1)
    proxy.close()
    await eventually(() => expect(proxy.code()).not.toBe(""))
    expect([proxy.code(), puppet.sessions()]).toEqual(["0", []])
  })
})

it.effect.each([
  { signalAt: 9000, closedAt: 10_000, ends: true },
  { signalAt: 11_000, closedAt: 10_000, ends: true },
  { signalAt: 1000, closedAt: 10_000, ends: false },
  { signalAt: 20_000, closedAt: 10_000, ends: false },
  { signalAt: 1000, closedAt: Infinity, ends: false }
])("a SIGHUP at $signalAt ms and a terminal closed at $closedAt are a hang-up: $ends", ({ signalAt, closedAt, ends }) =>
  Effect.gen(function* () {
    const clock = yield* Effect.clockWith(Effect.succeed)
    const now = () => clock.currentTimeMillisUnsafe()
    const waiting = yield* Effect.forkChild(
      awaitHangUp(
        () => now() >= closedAt,
        () => (now() >= signalAt ? signalAt : -Infinity)
      ),
      { startImmediately: true }
    )
    yield* TestClock.adjust("30 seconds")
    expect(waiting.pollUnsafe() !== undefined).toBe(ends)
  })
)

it("Ctrl-C is logged", async () => {
  const proxy = await startProxy((await startPuppet("http")).target)
  await proxy.stop("SIGINT")
  expect(proxy.output.stderr).toMatch(/ info Stopping\. Calls in flight have up to 5 s to finish\.\n$/)
})
