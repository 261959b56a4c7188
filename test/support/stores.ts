/**
 * Throw-away stores for tests: real PostgreSQL and Redis servers on free loopback ports, and SQLite files.
 *
 *     describeStores("a host with a durable store", (store) => {
 *       it("outlives an outage", async () => {
 *         const host = await createSessionHost({ server, namespace: "a", store: store.url })
 *         await store.stop()
 *         await store.start()
 *       })
 *     })
 *
 * The tests of one block share a store, so give each its own namespace or endpoint. Outside vitest, use `startStore`
 * from `storeServers.ts`. Tests that need a server which is not installed are skipped, and the run says so; with
 * MCP_SESSIONS_REQUIRE_SERVERS=1 they fail instead.
 */
import { beforeAll, beforeEach, describe } from "vitest"
import { type StoreKind, startStore, type TestStore, whyMissing } from "./storeServers.ts"

export { type StoreKind, startStore, type TestStore }

/** For `describe.skipIf` and `it.skipIf`. */
export const skips = (kind: StoreKind | "pgbouncer"): boolean =>
  whyMissing(kind) !== undefined && process.env.MCP_SESSIONS_REQUIRE_SERVERS !== "1"

/** One `describe` block per kind of store. `store` works inside tests and hooks, and is up when each test begins. */
export const describeStores = (
  name: string,
  body: (store: TestStore) => void,
  kinds: ReadonlyArray<StoreKind> = ["sqlite", "postgres", "redis"]
): void => {
  for (const kind of kinds) {
    describe.skipIf(skips(kind))(`${name} (${kind})`, () => {
      let store: TestStore
      beforeAll(async () => {
        store = await startStore(kind)
        return store.dispose
      })
      beforeEach(() => store.start())
      body({
        kind,
        get url() {
          return store.url
        },
        stop: () => store.stop(),
        hang: () => store.hang(),
        start: () => store.start(),
        dump: () => store.dump(),
        dispose: () => store.dispose()
      })
    })
  }
}
