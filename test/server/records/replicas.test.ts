import { setTimeout as sleep } from "node:timers/promises"
import { expect, it } from "vitest"
import { describeStores, skips } from "../../support/stores.ts"
import { eventually, serve } from "../support/app.ts"
import { behindNginx, deployment, type Entry } from "../support/processes.ts"
import { type Answer, INITIALIZE, type Wire } from "../support/wire.ts"

const idsOf = (entries: ReadonlyArray<Entry>): Array<string> => [...new Set(entries.map(({ id }) => id))].sort()

/** Each caller takes turn after turn until it is stopped. */
const load = (callers: ReadonlyArray<Wire>) => {
  const answers = callers.map((): Array<Answer> => [])
  let running = true
  const loops = callers.map(async (caller, at) => {
    for (let turn = 0; running && turn < 5000; turn++) {
      const answer = await caller.ask(`${at}:${turn}`)
      answers[at]!.push(answer)
      if (answer.status !== 200) await sleep(50)
    }
  })
  return {
    answers,
    /** Waits until every caller has got this status that many more times. */
    more: (turns: number, wanted = 200) => {
      const served = (at: number): number => answers[at]!.filter(({ status }) => status === wanted).length
      const before = callers.map((_, at) => served(at))
      return eventually(() =>
        expect(Math.min(...before.map((count, at) => served(at) - count))).toBeGreaterThanOrEqual(turns)
      )
    },
    stop: () => {
      running = false
      return Promise.all(loops)
    }
  }
}

describeStores("hosts in processes of their own", (store) => {
  it.skipIf(skips("nginx"))("behind round-robin, go on when one is killed under load", async () => {
    const app = deployment(store.url)
    const replicas = await Promise.all([app.start(), app.start(), app.start()])
    const front = await behindNginx(replicas)
    const sessions = await Promise.all(Array.from({ length: 4 }, () => front.open()))
    const traffic = load([...sessions, ...sessions])
    await traffic.more(3)
    const victim = replicas[0].child
    victim.kill("SIGKILL")
    await traffic.more(3)
    await traffic.stop()

    expect(app.entries("create")).toHaveLength(4)
    expect(app.entries("delete")).toEqual([])
    expect(new Set(app.entries("begin").map(({ pid }) => pid)).size).toBe(3)
    for (const answers of traffic.answers) {
      expect(answers.filter(({ status }) => status !== 200 && status !== 502)).toEqual([])
      expect(new Set(answers.filter(({ status }) => status === 200).map(({ text }) => text)).size).toBe(1)
    }
    for (const session of sessions) expect((await session.close()).status).toBe(200)
    await eventually(() => expect(idsOf(app.entries("delete"))).toEqual(idsOf(app.entries("create"))))
    for (const id of idsOf(app.entries())) {
      const life = app.entries().filter((entry) => entry.id === id)
      const cutShort = (entry: Entry, at: number) =>
        entry.event === "begin" && entry.pid === victim.pid && life[at + 1]?.event !== "end"
      const events = life.filter((entry, at) => !cutShort(entry, at)).map(({ event }) => event)
      expect(events.join(" ")).toMatch(/^create( begin end)+ delete$/)
    }
  })

  it("leave no orphan when killed before create, after it, or in delete, once another is running", async () => {
    const app = deployment(store.url, { idleTimeToLive: 4000 })
    const crash = async (point: string) => {
      // It never sweeps, so that it dies on its own conversation.
      const { wire, exited } = await app.start({
        crash: point,
        reaper: { holdTimeToLive: 2000, sweepInterval: "1 hour" }
      })
      return async () => {
        const caller = point === "after create" ? await wire.open() : wire.in("modern")
        await caller.ask("a").catch(() => {})
        await exited
      }
    }
    const crashes = await Promise.all(["before create", "after create", "in delete"].map(crash))
    await Promise.all(crashes.map((run) => run()))
    expect([app.entries("crash").length, app.entries("create").length, app.entries("delete")]).toEqual([3, 2, []])
    await app.start()
    await eventually(() => expect(idsOf(app.entries("delete"))).toEqual(idsOf(app.entries("crash"))))
  })

  it("refuse turns while the store is stopped, tell nobody 404, and lose nothing", async () => {
    const app = deployment(store.url)
    const [a, b] = await Promise.all([app.start(), app.start()])
    const sessions = await Promise.all([a.wire.open(), a.wire.open(), b.wire.open()])
    const traffic = load(sessions)
    await traffic.more(2)
    await store.stop()
    await traffic.more(2, 503)
    expect((await sessions[0].request("ping")).status).toBe(200)
    expect((await b.wire.request("initialize", INITIALIZE)).status).toBe(503)
    // A locked SQLite file could still be read, but a store whose writes hang is sent nothing.
    expect((await sessions[0].via(b.wire).request("ping")).status).toBe(503)
    await store.start()
    await traffic.more(2)
    await traffic.stop()

    for (const [at, session] of sessions.entries()) {
      const served = traffic.answers[at]!.filter(({ status }) => status !== 503)
      const outcomes = new Set(served.map(({ status, text }) => `${status} ${text}`))
      expect(app.entries("begin").filter(({ request }) => request!.startsWith(`${at}:`))).toHaveLength(served.length)
      const elsewhere = session.via(at < 2 ? b.wire : a.wire)
      await eventually(async () => expect(outcomes).toEqual(new Set([`200 ${(await elsewhere.ask("a")).text}`])))
      await eventually(async () => expect((await session.close()).status).toBe(200))
    }
    await eventually(() => expect(idsOf(app.entries("delete"))).toEqual(idsOf(app.entries("create"))))
    expect(app.entries("create")).toHaveLength(3)
  })

  it("never see another namespace's records, and store no header or session id", async () => {
    const reaper = { sweepInterval: 20, holdTimeToLive: 2000 }
    const ours = await serve({
      store: store.url,
      namespace: "ours",
      idleTimeToLive: 2000,
      reaper: { ...reaper, sweepInterval: "1 hour" }
    })
    const theirs = await serve({ store: store.url, namespace: "ours/theirs", reaper })
    const session = await ours.wire.with({ authorization: "Bearer header-s3cret" }).open()
    await session.ask("a")
    expect((await session.via(theirs.wire).ask("a")).status).toBe(404)
    const dump = await store.dump()
    expect(dump).toContain(ours.app.created[0])
    for (const secret of ["header-s3cret", session.sessionId]) expect(dump).not.toContain(secret)
    await eventually(async () => {
      await theirs.host.drain()
      await ours.host.drain()
      expect(ours.app.deleted).toEqual(ours.app.created)
    })
    expect(theirs.app.deleted).toEqual([])
  })
})
