import { execFileSync } from "node:child_process"
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join, relative, resolve } from "node:path"
import { inspect } from "node:util"
import { assert, it } from "@effect/vitest"
import { Effect, Layer, Redacted } from "effect"
import { layerRedis } from "mcp-sessions/store/redis"
import { layerPostgres, layerSqlite } from "mcp-sessions/store/sql"
import { onTestFinished } from "vitest"
import { layerFromUrl } from "../../src/adapters/promise/storeUrl.ts"

const makeFolder = (): string => {
  const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-"))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  return folder
}

for (const url of [
  "mysql://me:hunter2@127.0.0.1/db",
  "me:hunter2@127.0.0.1",
  "postgres://me:hunter2@127.0.0.1:port/db",
  "postgres://me:hunter2%@127.0.0.1/db",
  "postgres://localhost:12/hunter2@127.0.0.1/db",
  "postgres://me:hunter2@127.0.0.1/db?sslmode=perhaps",
  "postgresql://127.0.0.1/db?password=hunter2&port=hunter2",
  "postgres://me:hunter2@127.0.0.1/db?sslmode=require&sslrootcert=absent.crt",
  "postgres://me:hunter2@127.0.0.1/db?sslmode=require&sslrootcert=system",
  "postgres://me@127.0.0.1/db?sslmode=require&sslkey=package.json&sslpassword=hunter2",
  "redis://:hunter2@127.0.0.1/first",
  "rediss://localhost:12#hunter2@127.0.0.1",
  "sqlite:",
  "sqlite::memory:"
]) {
  it.effect(`refuses ${url} as the option store, without repeating a password`, () =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(Layer.build(layerFromUrl(url)))
      assert.deepInclude(error, { _tag: "InvalidConfig", option: "store" })
      assert.include(error.message, '"store"')
      assert.notInclude(inspect(error, { depth: null, showHidden: true }), "hunter2")
    })
  )
}

it.effect("reads what follows sqlite: as a relative or an absolute path", () =>
  Effect.gen(function* () {
    const folder = makeFolder()
    for (const [index, start] of [relative(".", folder), folder, `//${folder}`].entries()) {
      yield* Layer.build(layerFromUrl(`sqlite:${start}/${index}.db`))
      assert.isTrue(existsSync(join(folder, `${index}.db`)))
    }
  })
)

it.effect("names an unknown or bad option of a store's layer", () =>
  Effect.gen(function* () {
    for (const [layer, option] of [
      [layerSqlite({ file: "a.db" } as any), "file"],
      [layerPostgres({ url: Redacted.make("postgres://me@127.0.0.1/db"), timeout: 0 }), "timeout"],
      [layerRedis({ url: Redacted.make("http://127.0.0.1") }), "url"]
    ] as const) {
      assert.deepInclude(yield* Effect.flip(Layer.build(layer)), { _tag: "InvalidConfig", option })
    }
  })
)

it("gives the command that installs a missing driver", () => {
  const project = makeFolder()
  cpSync("src", join(project, "src"), { recursive: true })
  mkdirSync(join(project, "node_modules"))
  symlinkSync(resolve("node_modules/effect"), join(project, "node_modules/effect"))
  writeFileSync(join(project, "package.json"), '{ "type": "module" }')
  writeFileSync(
    join(project, "main.ts"),
    `import { Effect, Layer } from "effect"
    import { layerFromUrl } from "./src/adapters/promise/storeUrl.ts"
    for (const url of process.argv.slice(2)) {
      console.log((await Effect.runPromise(Effect.scoped(Effect.flip(Layer.build(layerFromUrl(url)))))).message)
    }`
  )
  const urls = [`sqlite:${project}/a.db`, "postgres://127.0.0.1/db", "redis://127.0.0.1"]
  const output = execFileSync(process.execPath, ["--import", "tsx", join(project, "main.ts"), ...urls])
  assert.deepStrictEqual(String(output).trim().split("\n"), [
    "SessionStore: the SQLite driver is not installed. Run: npm install @effect/sql-libsql @libsql/client",
    "SessionStore: the PostgreSQL driver is not installed. Run: npm install @effect/sql-pg",
    "SessionStore: the Redis driver is not installed. Run: npm install redis"
  ])
})
