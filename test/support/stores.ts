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
 * from `storeServers.ts`. `outsidePrograms.ts` decides when the tests that need a server are skipped.
 */
import { beforeAll, beforeEach, describe } from "vitest"
import { skipsProgram } from "./outsidePrograms.ts"
import { type StoreKind, startStore, type TestStore, whyMissing } from "./storeServers.ts"

export { type StoreKind, startStore, type TestStore }

/** For `describe.skipIf` and `it.skipIf`. */
export const skips = (kind: StoreKind | "nginx" | "pgbouncer"): boolean =>
  kind !== "sqlite" && skipsProgram(whyMissing(kind))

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
