import { assert, describe, it } from "@effect/vitest"
import { Effect } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { decodeSaved, encodeSaved } from "../../src/client/internal/retention/savedSession.ts"
import { absorb, type Cookie, cookieHeader } from "../../src/transport/internal/http/cookies.ts"
import { sdkServer } from "../support/httpServer.ts"

const FROM = { path: "/api/mcp?key=a/b", isSecure: true }

const sentTo = (jar: ReadonlyArray<Cookie>, path: string, isSecure = true): string =>
  cookieHeader(jar, undefined, 0, { path, isSecure })

describe("a cookie", () => {
  it.each([
    ["a=1; Path=/api", "/api", "a=1"],
    ["a=1; Path=/api", "/api/mcp?x=1", "a=1"],
    ["a=1; Path=/api", "/apiary", ""],
    ["a=1; Path=/api/", "/api", ""],
    ["a=1", "/api/messages", "a=1"],
    ["a=1", "/messages", ""],
    ["a=1; Path=relative", "/api/messages", "a=1"]
  ])("set as %s gives %s the header %j", (line, path, expected) =>
    assert.strictEqual(sentTo(absorb([], line, 0, FROM), path), expected)
  )

  it("is told from another of its name by its path, and the longest path goes first", () => {
    const jar = absorb([], ["a=wide; Path=/", "a=narrow; Path=/api"], 0, FROM)
    assert.strictEqual(sentTo(jar, "/api/mcp"), "a=narrow; a=wide")
    assert.strictEqual(sentTo(absorb(jar, "a=; Path=/api; Max-Age=0", 0, FROM), "/api/mcp"), "a=wide")
  })

  it("that was saved with no path goes everywhere, until one of its name replaces it", () => {
    const jar = [{ name: "a", value: "old" }]
    assert.strictEqual(sentTo(jar, "/anywhere", false), "a=old")
    assert.strictEqual(sentTo(absorb(jar, "a=new; Path=/api", 0, FROM), "/api/mcp"), "a=new")
  })

  it("keeps its Path and Secure in a saved session", () => {
    const saved = { sessionId: "s", openedAt: 0, handshake: { revision: "2025-11-25", capabilities: {} } }
    const cookies = absorb([], "a=1; Path=/api; Secure", 0, FROM)
    const jar = decodeSaved(encodeSaved({ ...saved, cookies } as any))!.cookies
    assert.deepStrictEqual([sentTo(jar, "/api"), sentTo(jar, "/api", false), sentTo(jar, "/")], ["a=1", "", ""])
  })

  it.live("for another path, or for https only, is not sent back over http", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ res }) => void res.setHeader("set-cookie", ["a=1; Path=/admin", "b=2; Secure", "c=3"])
      yield* (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session().ping()
      assert.strictEqual(server.seen.at(-1)!.req.headers.cookie, "c=3")
    })
  )
})
