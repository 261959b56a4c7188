/** A host with replay beside a release that knows nothing of it: on one store, and behind that release's pool. */
import { setTimeout as sleep } from "node:timers/promises"
import { expect, it } from "vitest"
import { asked, newKey, sent } from "../server/replay/support.ts"
import { describeStores } from "../support/stores.ts"
import { as, deployment, startChild } from "./support/children.ts"
import { releases, today } from "./support/projects.ts"

/** Five sweeps of each replica. */
const SWEEPS = 1000

describeStores("replay beside an earlier release", (store) => {
  for (const release of releases) {
    it(`${release.name}: its replica shares the sessions and leaves the log alone, and its pool calls as before`, async () => {
      const app = deployment(store.url)
      const [old, current] = await Promise.all([app.start(release), app.start(today, { replay: true })])
      const session = await as("alice", current.agent).open()
      const key = await newKey(as("alice", current.agent).in("modern"))
      const result = await sent(session, key, "a")
      expect((await session.via(old.agent).ask("a")).text).toBe(result)
      await sleep(SWEEPS)
      expect([await asked(session, key), await sent(session, key, "a")]).toEqual([result, result])
      expect(app.entries().filter(({ event }) => event === "begin")).toHaveLength(2)
      // The pool takes any error in answer to an ask for an unknown outcome.
      expect(await asked(session.via(old.agent), key)).toBe("Method not found")

      // Today's pool stores the advertisement with the session, which the release's pool then resumes.
      const options = { url: current.agent.url, store: store.url }
      const pools = await Promise.all([startChild(today, "pool", options), startChild(release, "pool", options)])
      const bob = { principal: "bob", headers: { "x-user": "bob" } }
      const first = await pools[0].call("callTool", bob, "agent", { request: "a" })
      expect(await pools[1].call("callTool", bob, "agent", { request: "a" })).toBe(first)
    })
  }
})
