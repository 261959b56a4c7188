import { chmodSync, mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { afterEach, beforeEach, describe, expect, it, vi } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { browserCommand } from "../../src/cli/internal/login/browser.ts"
import { loginCommand } from "../../src/cli/internal/login/failure.ts"
import { loginsFolder } from "../../src/cli/internal/login/folder.ts"
import { readLogin, removeLogin, withLock, writeLogin } from "../../src/cli/internal/login/loginFile.ts"
import { makeLogins } from "../../src/cli/internal/login/logins.ts"
import { protectedServer, SECRET } from "./support/protectedServer.ts"

let config: string
beforeEach(() => {
  config = mkdtempSync(join(tmpdir(), "mcp-sessions-logins-"))
  vi.stubEnv("XDG_CONFIG_HOME", config)
})
afterEach(() => {
  vi.unstubAllEnvs()
  rmSync(config, { recursive: true })
})

const folder = () => join(config, "mcp-sessions", "logins")
const file = () => join(folder(), readdirSync(folder())[0]!)

const OLD = `${SECRET}old`

/** A server, and a stored login for it whose access token has expired. */
const expired = Effect.gen(function* () {
  const server = yield* protectedServer()
  server.clients.set("app", { client_id: "app", redirect_uris: [] })
  server.refreshTokens.add(`${SECRET}first`)
  const grant = {
    accessToken: OLD,
    refreshToken: `${SECRET}first`,
    authorizationServer: server.issuer,
    resource: server.url,
    client: { client_id: "app" }
  }
  const login = { server: server.url, flags: { clientId: "app", scope: "read write" }, grant }
  yield* withLock(server.url, writeLogin(login))
  /** Holds back the next answer of the token endpoint. Gives the function that lets it go, once it was asked for. */
  const hold = () =>
    new Promise<() => void>((resolve) => {
      server.beforeToken = (_, __, next) => resolve(next)
    })
  return { server, url: server.url, login, hold, logins: yield* makeLogins }
})

describe("a stored token", () => {
  it.effect("goes to its own origin and path alone, whatever the query", () =>
    Effect.gen(function* () {
      const { url, logins } = yield* expired
      expect(yield* logins.token(`${url}?team=1`)).toBe(OLD)
      const others = [`${url}/other`, `${url}2`, url.replace("http:", "https:"), "http://127.0.0.1:1/mcp"]
      for (const other of others) expect(yield* logins.token(other)).toBeUndefined()
    })
  )

  it.effect("is served from memory, and another process's logout or login is noticed a second later", () =>
    Effect.gen(function* () {
      const { url, login, logins } = yield* expired
      yield* logins.token(url)
      yield* removeLogin(url)
      expect(yield* logins.token(url)).toBe(OLD)
      yield* TestClock.adjust(1000)
      expect(yield* logins.token(url)).toBeUndefined()
      yield* writeLogin(login)
      yield* TestClock.adjust(1000)
      expect(yield* logins.token(url)).toBe(OLD)
    })
  )

  it.effect("counts as none if its file is damaged", () =>
    Effect.gen(function* () {
      const { url, logins } = yield* expired
      writeFileSync(file(), `{"grant": "${OLD}`)
      expect(yield* logins.token(url)).toBeUndefined()
      const { message } = yield* Effect.flip(logins.refresh(`${url}?key=${SECRET}`, undefined))
      expect(message).toBe(`The server needs a login. Run: mcp-sessions login ${url}`)
    })
  )

  it.effect("is kept in a folder that is made private again", () =>
    Effect.gen(function* () {
      const { url } = yield* expired
      chmodSync(folder(), 0o755)
      yield* withLock(url, Effect.void)
      expect(statSync(folder()).mode & 0o777).toBe(0o700)
    })
  )
})

describe("a refresh", () => {
  it.live("happens once for many fibers of many proxies, and for a refusal that comes late", () =>
    Effect.gen(function* () {
      const { server, url, logins } = yield* expired
      const proxies = [logins, yield* makeLogins, yield* makeLogins]
      const callers = proxies.flatMap((each) => Array.from({ length: 10 }, () => each.refresh(url, OLD)))
      const tokens = yield* Effect.all(callers, { concurrency: "unbounded" })
      expect(new Set([...tokens, yield* logins.refresh(url, OLD)])).toEqual(server.accessTokens)
      expect(server.refreshes).toBe(1)
    })
  )

  it.effect("keeps the rotated refresh token, and its access token is given at once", () =>
    Effect.gen(function* () {
      const { server, url, logins } = yield* expired
      for (const round of [1, 2, 3]) {
        const token = yield* logins.refresh(url, yield* logins.token(url))
        expect([yield* logins.token(url), server.refreshes]).toEqual([token, round])
      }
    })
  )

  it.effect("is saved though its caller has given up", () =>
    Effect.gen(function* () {
      const { server, url, logins, hold } = yield* expired
      const held = hold()
      const caller = yield* Effect.forkChild(logins.refresh(url, OLD))
      const answer = yield* Effect.promise(() => held)
      const interrupted = yield* Effect.forkChild(Fiber.interrupt(caller), { startImmediately: true })
      answer()
      yield* Fiber.join(interrupted)
      expect(server.refreshTokens).toEqual(new Set([(yield* readLogin(url))?.grant?.refreshToken]))
      expect(server.refreshes).toBe(1)
    })
  )

  it.effect("that gets no answer holds up a shutdown for 3 s, and the lock for 30", () =>
    Effect.gen(function* () {
      const { url, logins, hold } = yield* expired
      const held = hold()
      const leaving = yield* Effect.forkChild(logins.refresh(url, OLD))
      const staying = yield* Effect.forkChild(Effect.flip(logins.refresh(url, OLD)))
      yield* Effect.promise(() => held)
      const interrupted = yield* Effect.forkChild(Fiber.interrupt(leaving), { startImmediately: true })
      yield* TestClock.adjust("3 seconds")
      yield* Fiber.join(interrupted)
      yield* TestClock.adjust("27 seconds")
      expect((yield* Fiber.join(staying)).message).toContain("no answer came in 30 s")
      expect(readdirSync(folder())).toHaveLength(1)
    })
  )

  it.live("does not undo a logout", () =>
    Effect.gen(function* () {
      const { url, logins, hold } = yield* expired
      const held = hold()
      const refresh = yield* Effect.forkChild(logins.refresh(url, OLD))
      const answer = yield* Effect.promise(() => held)
      const logout = yield* Effect.forkChild(withLock(url, removeLogin(url)), { startImmediately: true })
      answer()
      yield* Fiber.joinAll([refresh, logout])
      expect(readdirSync(folder())).toEqual([])
    })
  )

  it.effect("takes over the lock of a process that was killed", () =>
    Effect.gen(function* () {
      const { server, url, logins } = yield* expired
      const lock = `${file()}.lock`
      mkdirSync(lock)
      utimesSync(lock, 0, 0)
      expect(server.accessTokens).toContain(yield* logins.refresh(url, OLD))
    })
  )

  it.effect("that is refused for good is not tried again, and names the login with its flags", () =>
    Effect.gen(function* () {
      const { server, url, logins } = yield* expired
      server.refreshTokens.clear()
      for (const proxy of [logins, yield* makeLogins]) {
        expect((yield* Effect.flip(proxy.refresh(url, OLD))).message).toBe(
          `The login has expired. Run: mcp-sessions login ${url} --client-id app --scope 'read write'`
        )
      }
      expect([server.refreshes, yield* logins.token(url)]).toEqual([1, undefined])
    })
  )

  it.effect.each<[string, (res: any) => unknown]>([
    ["answered server_error", (res) => res.status(503).send(`No database for ${OLD}`)],
    ["cannot be reached", (res) => res.destroy()],
    ["is not valid OAuth", (res) => res.send(`${OLD}=1`)],
    ["is not valid OAuth", (res) => res.json({ access_token: OLD })],
    ["larger than 1 MiB", (res) => res.json({ access_token: OLD.repeat(200_000), token_type: "Bearer" })],
    ["no usable bearer token", (res) => res.json({ access_token: `${OLD}\r\nx: y`, token_type: "Bearer" })]
  ])("that fails says so in one line with no token, and keeps the login: %s", ([reason, answer]) =>
    Effect.gen(function* () {
      const { server, url, logins } = yield* expired
      const { beforeToken } = server
      server.beforeToken = (_, res) => answer(res)
      const { message } = yield* Effect.flip(logins.refresh(url, OLD))
      expect(message).toContain(reason)
      expect(message).not.toMatch(new RegExp(`${SECRET}|\n`))
      server.beforeToken = beforeToken
      expect(server.accessTokens).toContain(yield* logins.refresh(url, OLD))
    })
  )
})

it.each([
  ["linux", {}, "/home/a/.config/mcp-sessions/logins"],
  ["linux", { XDG_CONFIG_HOME: "relative" }, "/home/a/.config/mcp-sessions/logins"],
  ["darwin", {}, "/home/a/Library/Application Support/mcp-sessions/logins"],
  ["darwin", { XDG_CONFIG_HOME: "/config" }, "/config/mcp-sessions/logins"],
  ["win32", { APPDATA: "C:\\Roaming" }, "C:\\Roaming\\mcp-sessions\\logins"],
  ["win32", {}, "\\home\\a\\AppData\\Roaming\\mcp-sessions\\logins"]
] as const)("on %s with %j, logins are in %s", (platform, env, expected) => {
  expect(loginsFolder(platform, env, () => "/home/a")).toBe(expected)
})

it.each([
  ["linux", undefined, ["xdg-open", "a b&$&"]],
  ["darwin", "", ["open", "a b&$&"]],
  ["win32", undefined, ["rundll32", "url.dll,FileProtocolHandler", "a b&$&"]],
  ["linux", "firefox --private-window", ["firefox", "--private-window", "a b&$&"]],
  ["linux", "chromium --app=%s --incognito", ["chromium", "--app=a b&$&", "--incognito"]],
  ["linux", "none", []]
] as const)("on %s with BROWSER=%s, a link is one argument of %j", (platform, browser, expected) => {
  expect(browserCommand("a b&$&", platform, browser)).toEqual(expected)
})

it("the command that an error names keeps a URL as one word of the shell's", () => {
  expect(loginCommand("https://example.com/a;b/$c/it's")).toBe(
    String.raw`mcp-sessions login 'https://example.com/a;b/$c/it'\''s'`
  )
})
