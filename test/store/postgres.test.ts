/** PostgreSQL as it is deployed: behind TLS with a private CA, and behind a pooler. */
import { execFile, execFileSync } from "node:child_process"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { promisify } from "node:util"
import { assert, describe, it } from "@effect/vitest"
import { Effect } from "effect"
import { SessionStore } from "mcp-sessions"
import { layerPostgres } from "mcp-sessions/store/sql"
import { beforeAll, vi } from "vitest"
import { postgresTool, startPgBouncer, startPostgres, type TestServer } from "../support/storeServers.ts"
import { skips, type TestStore } from "../support/stores.ts"
import { contract, inSpace, testsOn } from "./support/contract.ts"

/** Writes and reads the largest value, which takes many packets each way. */
const storeConnects = (url: string): Promise<boolean> =>
  Effect.gen(function* () {
    const { create, read } = inSpace(yield* SessionStore)
    const value = "x".repeat(2 ** 20)
    yield* create("a", 0, value)
    return (yield* read("a"))?.value === value
  }).pipe(
    Effect.provide(layerPostgres({ url })),
    Effect.catchIf(
      ({ reason }) => reason === "unavailable",
      () => Effect.succeed(false)
    ),
    Effect.runPromise
  )

const psql = async (url: string, statement: string): Promise<string> => {
  const env = { HOME: join(tmpdir(), "no-such-home") }
  return (await promisify(execFile)(postgresTool("psql"), ["-XwAtc", statement, url], { env })).stdout.trim()
}

const bothConnect = (url: string): Promise<Array<boolean>> =>
  Promise.all([storeConnects(url), psql(url, "SELECT 1").then(Boolean, () => false)])

describe.skipIf(skips("postgres"))(
  "a server that demands TLS, with a certificate of a private CA for localhost",
  () => {
    let folder: string
    let server: TestStore

    beforeAll(async () => {
      folder = mkdtempSync(join(tmpdir(), "mcp-sessions-"))
      const openssl = (args: string) => execFileSync("openssl", args.split(" "), { cwd: folder, stdio: "pipe" })
      const issue = (name: string, flags: string) =>
        openssl(`req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout ${name}.key -out ${name}.crt ${flags}`)
      issue("ca", "-nodes -subj /CN=ca")
      issue("other", "-nodes -subj /CN=other")
      issue("server", "-nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -CA ca.crt -CAkey ca.key")
      issue("client", "-passout pass:key-s3cret -subj /CN=postgres -CA ca.crt -CAkey ca.key")
      const files = ["ca.crt", "server.crt", "server.key"].map((name) => [
        name,
        readFileSync(join(folder, name), "utf8")
      ])
      server = await startPostgres({
        ...Object.fromEntries(files),
        "postgresql.auto.conf": "ssl = on\nssl_ca_file = 'ca.crt'\n",
        "pg_hba.conf": "hostssl template1 all 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 password\n"
      })
      return () => server.dispose().then(() => rmSync(folder, { recursive: true }))
    })

    it.each([
      ["sslmode=disable", false],
      ["sslmode=allow", true],
      ["sslmode=prefer", true],
      ["sslmode=prefer&sslrootcert=./other.crt", false],
      ["sslrootcert=./ca.crt", true],
      ["sslmode=require", true],
      ["sslmode=require&sslrootcert=./ca.crt", true],
      ["sslmode=require&sslrootcert=./other.crt", false],
      ["sslmode=verify-ca", false],
      ["sslmode=verify-ca&sslrootcert=./ca.crt", true],
      ["sslmode=verify-ca&sslrootcert=./other.crt", false],
      ["sslmode=verify-full&sslrootcert=./ca.crt", false],
      ["host=localhost&sslmode=verify-full&sslrootcert=./ca.crt", true],
      ["host=localhost&sslmode=verify-full&sslrootcert=./other.crt", false],
      ["host=localhost&sslmode=verify-full", false],
      ["host=localhost&sslmode=verify-full&sslrootcert=system", false],
      ["dbname=template1&sslmode=require", false],
      ["dbname=template1&sslmode=require&sslcert=./client.crt&sslkey=./client.key&sslpassword=key-s3cret", true]
    ])("treats the store as it does psql, given %s", async (query, connects) => {
      const url = `${server.url}?${query.replaceAll("./", `${folder}/`)}`
      assert.deepStrictEqual(await bothConnect(url), [connects, connects])
    })
  }
)

describe.skipIf(skips("postgres"))("a server without TLS", () => {
  let server: TestStore
  beforeAll(async () => {
    server = await startPostgres()
    return server.dispose
  })

  it.each([
    ["sslmode=prefer", true],
    ["sslmode=require", false]
  ])("treats the store as it does psql, given %s", async (query, connects) => {
    assert.deepStrictEqual(await bothConnect(`${server.url}?${query}`), [connects, connects])
  })

  testsOn(() => layerPostgres({ url: `${server.url}?sslmode=prefer` }))(
    "is reached again after a restart, with sslmode=prefer",
    function* ({ create, list }) {
      yield* create("a")
      yield* Effect.promise(server.stop)
      assert.deepInclude(yield* Effect.flip(list()), { reason: "unavailable" })
      yield* Effect.promise(server.start)
      assert.deepStrictEqual(yield* list(), ["a"])
    }
  )
})

describe.skipIf(skips("postgres") || skips("pgbouncer"))("PgBouncer in transaction mode", () => {
  let server: TestServer
  let pooler: TestStore
  beforeAll(async () => {
    server = await startPostgres()
    pooler = await startPgBouncer(server)
    return () => pooler.dispose().then(server.dispose)
  })

  contract(() => layerPostgres({ url: pooler.url }), true)

  it("has made PostgreSQL refuse no statement", async () => {
    await pooler.stop()
    await server.stop()
    await vi.waitFor(() => assert.include(server.log(), "is shut down"), 10_000)
    assert.notInclude(server.log(), "ERROR")
  })
})
