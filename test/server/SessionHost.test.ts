import { describe, expect, it } from "vitest"
import { byHeader, eventually, gate, serve } from "./support/app.ts"

const eras = ["legacy", "modern"] as const

describe("shutdown", () => {
  it("lets calls finish, refuses new ones, and deletes every conversation", async () => {
    const { wire, app, host, logs } = await serve({ drainTimeout: "1 minute" })
    const [idle, busy] = [await wire.open(), await wire.open()]
    await idle.ask("a")
    const call = busy.ask("wait")
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await wire.in("modern").ask("a")).status).toBe(503))
    app.release()
    expect((await call).text).toBe("wait")
    await stopped
    expect([app.histories.size, logs]).toEqual([0, []])
    expect((await idle.ask("a")).status).toBe(503)
  })

  it("still takes the cancellation of a running call, from its owner only", async () => {
    const { wire, app, host } = await serve({ drainTimeout: "1 minute", principal: byHeader })
    const session = await wire.with({ "x-user": "alice" }).open()
    const call = session.ask("wait", {}, { id: "running" })
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await session.request("ping")).status).toBe(503))
    expect((await session.with({ "x-user": "bob" }).cancel("running")).status).toBe(503)
    expect((await session.cancel("running")).status).toBe(202)
    await eventually(() => expect(app.signals[0]!.aborted).toBe(true))
    app.release()
    await Promise.all([call, stopped])
    expect(app.histories.size).toBe(0)
  })

  it.each(eras)("answers a call that will not finish, and logs what is left (%s)", async (era) => {
    const { wire, app, host, logs } = await serve({ drainTimeout: 20 })
    const call = (era === "legacy" ? await wire.open() : wire.in(era)).ask("wait")
    await app.isWaiting
    await host.shutdown()
    expect((await call).error.data.reason).toBe("shutdown")
    expect([app.signals[0]!.aborted, app.deleted]).toEqual([true, []])
    expect(logs).toEqual([expect.stringMatching(/^Warn: .* 1 still in use/)])
    await host.drain({ signal: AbortSignal.timeout(5000) })
  })
})

describe("events", () => {
  it("reach a slow reader to the last, though shutdown finishes first", async () => {
    const { host, wire } = await serve()
    const shutDown = gate()
    const types: Array<string> = []
    const reading = (async () => {
      for await (const { type } of host.events) {
        types.push(type)
        await shutDown.opened
      }
    })()
    await new Promise(setImmediate)
    for (let n = 0; n < 20; n++) await (await wire.open()).ask("a")
    await host.shutdown()
    expect(types).toEqual(["opened"])
    shutDown.open()
    await reading
    const count = (wanted: string): number => types.filter((type) => type === wanted).length
    expect(["opened", "created", "closed", "deleted"].map(count)).toEqual([20, 20, 20, 20])
  })
})
