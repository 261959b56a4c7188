import { describe, expect, it } from "vitest"
import { byHeader, serve } from "../support/app.ts"
import { INITIALIZE } from "../support/wire.ts"

describe("a full host", () => {
  it("deletes nobody's conversation for a flood of handshakes", async () => {
    const { wire, app, host } = await serve({ capacity: 5 })
    const owners = await Promise.all([wire.open(), wire.open(), wire.open()])
    for (const owner of owners) await owner.ask("a")
    for (let n = 0; n < 50; n++) await wire.open()
    const flood = await Promise.all(Array.from({ length: 100 }, () => wire.request("initialize", INITIALIZE)))
    expect(new Set(flood.map(({ status }) => status))).toEqual(new Set([200, 503]))
    expect((await host.stats()).open).toBeLessThanOrEqual(5)
    for (const owner of owners) expect((await owner.ask("b")).text).toBe("a,b")
    expect(app.deleted).toEqual([])
  })

  it("answers newcomers 503 with Retry-After until a place is free, and unknown ids still 404", async () => {
    const { wire } = await serve({ capacity: 1 })
    const owner = await wire.open()
    await owner.ask("a")
    const { status, headers } = await wire.request("initialize", INITIALIZE)
    expect([status, headers.get("retry-after")]).toEqual([503, "1"])
    expect((await wire.with({ "mcp-session-id": crypto.randomUUID() }).ask("a")).status).toBe(404)
    await owner.close()
    expect((await (await wire.open()).ask("a")).text).toBe("a")
  })

  it("keeps each principal to a share, at nobody else's cost", async () => {
    const { wire } = await serve({ principal: byHeader, maxSessionsPerPrincipal: 2 })
    const [alice, bob] = [wire.with({ "x-user": "alice" }), await wire.with({ "x-user": "bob" }).open()]
    const [unused, first] = [await alice.open(), await alice.open()]
    await first.ask("a")
    await (await alice.open()).ask("a")
    expect((await unused.request("ping")).status).toBe(404)
    expect((await alice.request("initialize", INITIALIZE)).status).toBe(503)
    expect((await bob.ask("a")).text).toBe("a")
    await first.close()
    expect((await alice.request("initialize", INITIALIZE)).status).toBe(200)
  })
})
