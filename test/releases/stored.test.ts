/** What one version has stored opens whole in the other. The way back matters too, for rollouts and rollbacks. */
import { expect, it } from "vitest"
import { type Answer, INITIALIZE } from "../server/support/wire.ts"
import { describeStores } from "../support/stores.ts"
import { dataOf } from "./programs/data.ts"
import { as, deployment, startChild } from "./support/children.ts"
import { bothWays, type Project, releases, today } from "./support/projects.ts"
import { startSdkServer } from "./support/sdkServer.ts"

/** One for each part of a session's key. */
const IDENTITIES = [
  {},
  { headers: { authorization: "Bearer token" } },
  { principal: "alice", headers: { authorization: "Bearer token" } },
  { principal: "alice", conversation: "chat é" },
  { principal: "bob", headers: { "X-Tenant": "acme", "x-region": "eu", traceparent: "not keyed" } }
]

const conversationIn = ({ text }: Answer) => JSON.parse(text!)

const byId = <A extends { readonly id: string }>(items: ReadonlyArray<A>): Array<A> =>
  items.toSorted((a, b) => (a.id < b.id ? -1 : 1))

describeStores("stored data", (store) => {
  for (const [writer, reader] of releases.flatMap((release) => bothWays<Project>(release, today))) {
    const direction = `from ${writer.name} to ${reader.name}`

    it.for([undefined, "a namespace"])(`${direction}: a pool's sessions resume (namespace: %s)`, async (namespace) => {
      const server = await startSdkServer()
      server.intercept = ({ method, res }) => {
        if (method === "initialize") res.setHeader("set-cookie", `lb=${server.count("initialize")}; Max-Age=3600`)
      }
      const options = { url: server.url, store: store.url, namespace }
      const [before, after] = await Promise.all([
        startChild(writer, "pool", options),
        startChild(reader, "pool", options)
      ])
      const infos = []
      for (const identity of IDENTITIES) {
        expect(await before.call("callTool", identity, "count")).toBe("1")
        infos.push(await before.call("info", identity))
      }
      await before.call("callTool", { principal: "carol" }, "count")
      await before.call("shutdown")

      for (const [index, identity] of IDENTITIES.entries()) {
        expect(await after.call("callTool", identity, "count")).toBe("2")
        expect(server.seen.findLast(({ method }) => method === "tools/call")!.req.headers.cookie).toBe(
          `lb=${index + 1}`
        )
        expect(await after.call("info", identity)).toEqual(infos[index])
      }
      // Carol's session is not loaded, so a logout has to find it in the store.
      await after.call("closeAll", { principal: "carol" })
      expect([...server.sessions.keys()]).toEqual(infos.map(({ sessionId }) => sessionId))
      expect(server.count("initialize")).toBe(IDENTITIES.length + 1)
    })

    it(`${direction}: a host's sessions and conversations go on, and its orphans are deleted`, async () => {
      const app = deployment(store.url)
      const before = await app.start(writer, { neverDeletes: true })
      const unused = await as("alice", before.sdk).open()
      const handshake = (await unused.request("tools/call", { name: "handshake" })).text!
      const used = await as("alice", before.agent).open()
      const conversation = conversationIn(await used.ask("a"))
      const chat = as("alice", before.multiTurn).in("modern")
      const firstTurn = await chat.ask("a")
      const { conversationId } = firstTurn.result.structuredContent
      const ended = await as("alice", before.agent).open()
      const orphans = [await ended.ask("a"), await as("bob", before.agent).in("modern").ask("a")].map(conversationIn)
      await ended.close()
      await before.kill()

      const after = await app.start(reader)
      const deleted = () => app.entries().flatMap(({ event, ...rest }) => (event === "delete" ? [rest] : []))
      expect(conversation).toEqual({ id: conversation.id, principal: "alice", data: dataOf(conversation.id) })
      expect(conversationIn(await used.via(after.agent).ask("b"))).toEqual(conversation)
      expect((await chat.via(after.multiTurn).ask("b", { conversationId })).text).toBe(firstTurn.text)
      const resumed = await unused.via(after.sdk).request("tools/call", { name: "handshake" })
      expect(resumed.text).toBe(handshake)
      expect(JSON.parse(handshake)).toMatchObject({
        clientInfo: INITIALIZE.clientInfo,
        capabilities: { elicitation: {} }
      })

      expect((await as("bob", used.via(after.agent)).ask("b")).status).toBe(404)
      expect((await as("bob", chat.via(after.multiTurn)).ask("b", { conversationId })).result.isError).toBe(true)
      expect((await ended.via(after.agent).ask("b")).status).toBe(404)

      await expect.poll(() => byId(deleted())).toEqual(byId(orphans))
      expect((await used.via(after.agent).close()).status).toBe(200)
      await expect.poll(() => byId(deleted())).toEqual(byId([...orphans, conversation]))
      expect(app.entries().filter(({ event }) => event === "create")).toHaveLength(4)
    })

    it(`${direction}: a Reaper's orphans are deleted, with their data`, async () => {
      const options = { store: store.url, namespace: `uploads ${direction}` }
      const orphans = [{ id: "plain" }, { id: "with data, ~ ! é 🙂", data: dataOf("upload") }]
      const before = await startChild(writer, "reaper", { ...options, neverDeletes: true })
      for (const orphan of orphans) await before.call("add", orphan)
      await before.kill()

      const after = await startChild(reader, "reaper", options)
      await expect.poll(async () => byId(await after.call("deleted"))).toEqual(orphans)
    })
  }
})
