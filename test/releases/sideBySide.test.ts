/** A process of a release and one of today's package work on the same records at the same time. */
import { setTimeout as sleep } from "node:timers/promises"
import { expect, it } from "vitest"
import type { Wire } from "../server/support/wire.ts"
import { describeStores } from "../support/stores.ts"
import { as, deployment, type Replica, startChild } from "./support/children.ts"
import { bothWays, type Project, releases, today } from "./support/projects.ts"
import { startSdkServer } from "./support/sdkServer.ts"

/** How long a replica is given to do what a lock or hold forbids. Its reapers sweep five times in that time. */
const TEMPTATION = 1000

const times = <A>(count: number, make: (index: number) => A): Array<A> =>
  Array.from({ length: count }, (_, index) => make(index))

/** Each scenario has a principal of its own, and `life` tells what has happened to that principal's conversations. */
interface Scene {
  readonly first: Replica
  readonly second: Replica
  readonly user: (wire: Wire) => Wire
  readonly life: () => string
}

const alternate = async ({ first, second, user, life }: Scene): Promise<void> => {
  const session = await user(first.agent).open()
  const routes = [session.via(second.agent), session]
  const answers = []
  for (let turn = 0; turn < 4; turn++) answers.push(await routes[turn % 2]!.ask("a"))
  answers.push(...(await Promise.all(times(8, (turn) => routes[turn % 2]!.ask("a")))))
  expect(answers.map(({ status, text }) => [status, text])).toEqual(times(12, () => [200, answers[0]!.text]))

  expect((await session.via(second.agent).close()).status).toBe(200)
  expect((await session.ask("a")).status).toBe(404)
  await expect.poll(life).toBe(`create${" begin end".repeat(12)} delete`)
}

const excludeTurns = async ({ first, second, user, life }: Scene): Promise<void> => {
  const chat = user(first.multiTurn).in("modern")
  const opening = await chat.ask("a")
  const { conversationId } = opening.result.structuredContent
  const running = chat.ask("wait", { conversationId })
  await expect.poll(life).toBe("create begin end begin")
  const queued = chat.via(second.multiTurn).ask("a", { conversationId })
  await sleep(TEMPTATION)
  expect(life()).toBe("create begin end begin")

  await first.call("release")
  expect([(await running).text, (await queued).text]).toEqual([opening.text, opening.text])
  expect(life()).toBe("create begin end begin end begin end")
}

const createOnceAndHold = async ({ first, second, user, life }: Scene): Promise<void> => {
  const session = await user(first.sdk).open()
  const elsewhere = session.via(second.sdk)
  await elsewhere.request("ping")
  // `withConversation` takes no turn, so only the lock on `create` keeps these two from creating one each.
  const [here, there] = await Promise.all([session.ask("a"), elsewhere.ask("a")])
  expect(there.text).toBe(here.text)
  expect(life()).toMatch(/^create begin (begin end|end begin) end$/)

  const before = life()
  const running = session.ask("wait")
  await expect.poll(life).toBe(`${before} begin`)
  expect((await elsewhere.close()).status).toBe(200)
  await sleep(TEMPTATION)
  expect(life()).toBe(`${before} begin`)

  await first.call("release")
  await running
  await expect.poll(life).toBe(`${before} begin end delete`)
}

describeStores("side by side", (store) => {
  for (const [one, other] of releases.flatMap((release) => bothWays<Project>(release, today))) {
    const pair = `${one.name}, then ${other.name}`

    it(`${pair}: replicas share sessions, turns and holds, and create and delete each conversation once`, async () => {
      const app = deployment(store.url)
      const [first, second] = await Promise.all([app.start(one), app.start(other)])
      for (const scenario of [alternate, excludeTurns, createOnceAndHold]) {
        const entries = () => app.entries().filter(({ principal }) => principal === scenario.name)
        const life = () =>
          entries()
            .map(({ event }) => event)
            .join(" ")
        await scenario({ first, second, life, user: (wire) => as(scenario.name, wire) })
      }
      await Promise.all([first.call("drain"), second.call("drain")])
      const deleted = app.entries().filter(({ event }) => event === "delete")
      expect(deleted.map(({ principal }) => principal)).toEqual([alternate.name, createOnceAndHold.name])
    })

    it(`${pair}: pools share one retained session, and agree on its replacement`, async () => {
      const server = await startSdkServer()
      const options = { url: server.url, store: store.url }
      const pools = await Promise.all([startChild(one, "pool", options), startChild(other, "pool", options)])
      const alice = { principal: "alice" }
      const callTool = (index: number, name: string, args = {}) => pools[index % 2]!.call("callTool", alice, name, args)
      const countInTurns = async (): Promise<void> => {
        for (let index = 0; index < 4; index++) expect(await callTool(index, "count")).toBe(`${index + 1}`)
      }

      await countInTurns()
      // Request ids that collided would cross the results.
      const echoes = await Promise.all(times(40, (index) => callTool(index, "echo", { text: `${index}` })))
      expect(echoes).toEqual(times(40, String))
      expect([server.count("initialize"), server.runs]).toEqual([1, 40])

      server.sessions.clear()
      await countInTurns()
      expect(server.count("initialize")).toBe(2)

      await pools[1].call("close", alice)
      expect(server.sessions.size).toBe(0)
      await countInTurns()
      expect(server.count("initialize")).toBe(3)
    })
  }
})
