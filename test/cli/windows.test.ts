/** What the command does differently for Windows, as far as that can be shown on another system. */
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs"
import { rename } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { Effect } from "effect"
import { expect, it, onTestFinished, vi } from "vitest"
import { readLogin, writeLogin } from "../../src/cli/internal/login/loginFile.ts"
import { shellWord } from "../../src/cli/internal/shell.ts"

vi.mock("node:fs/promises", async (original) => {
  const real = await original<typeof import("node:fs/promises")>()
  return { ...real, rename: vi.fn(real.rename) }
})

it.each([
  ["https://example.com/mcp", "https://example.com/mcp", "https://example.com/mcp"],
  ["read write", "'read write'", '"read write"'],
  ["read,write", "read,write", '"read,write"'],
  ["C:\\Users\\O'Neil", "'C:\\Users\\O'\\''Neil'", '"C:\\Users\\O\'Neil"']
])("%s is quoted for the user's own shell", (word, onPosix, onWindows) => {
  expect([shellWord(word, "linux"), shellWord(word, "win32")]).toEqual([onPosix, onWindows])
})

it("a login is saved although a reader has its file open for a moment", async () => {
  const config = mkdtempSync(join(tmpdir(), "mcp-sessions-windows-"))
  const folder = join(config, "mcp-sessions", "logins")
  mkdirSync(folder, { recursive: true })
  vi.stubEnv("XDG_CONFIG_HOME", config)
  onTestFinished(() => {
    vi.unstubAllEnvs()
    rmSync(config, { recursive: true })
  })
  const inUse = Object.assign(new Error("operation not permitted"), { code: "EPERM" })
  vi.mocked(rename).mockRejectedValueOnce(inUse).mockRejectedValueOnce(inUse)

  const login = { server: "https://example.com/mcp", flags: { scope: "read" } }
  expect(await Effect.runPromise(Effect.andThen(writeLogin(login), readLogin(login.server)))).toEqual(login)
  expect(readdirSync(folder)).toEqual([expect.stringMatching(/\.json$/)])
})
