import { AsyncLocalStorage } from "node:async_hooks"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { describe, expect, it } from "vitest"
import { eventually, gate, makeApp, serve } from "../support/app.ts"
import { saturate } from "../support/load.ts"
import { Wire } from "../support/wire.ts"

describe("the reaper", () => {
  it("keeps pace with callers that saturate the host", async () => {
    const { wire, host, app } = await serve({ reaper: { maxBacklog: 400 } })
    expect(await saturate(wire, 2000)).toEqual(new Set([200]))
    await host.drain()
    expect(app.deleted).toHaveLength(2000)
  })

  it("keeps no request or connection alive, and sees nothing of the caller", async () => {
    setFlagsFromString("--expose-gc")
    const [app, back, caller] = [makeApp(), gate(), new AsyncLocalStorage<string>()]
    const [refs, seen] = [[] as Array<WeakRef<object>>, [] as Array<unknown>]
    const { host } = await serve({
      server: (connection) => {
        refs.push(new WeakRef(connection))
        return app.server(connection)
      },
      conversations: { ...app.conversations, delete: () => seen.push(caller.getStore()) && back.opened }
    })
    const wire = new Wire((request) => {
      refs.push(new WeakRef(request))
      return caller.run("alice", host.fetch, request)
    })
    const session = await wire.open()
    await session.ask("a")
    await session.close()
    await wire.in("modern").ask("a")
    app.signals.length = 0
    await eventually(async () => {
      await new Promise(setImmediate)
      runInNewContext("gc")()
      expect(refs.filter((ref) => ref.deref())).toEqual([])
    })
    expect([(await host.stats()).backlog, seen]).toEqual([2, [undefined, undefined]])
    back.open()
  })
})
