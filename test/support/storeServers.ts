/** Starts the servers behind `stores.ts`. It does not need vitest, so benchmarks use it too. */
import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process"
import { randomInt } from "node:crypto"
import { once } from "node:events"
import { chownSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createServer } from "node:net"
import { tmpdir } from "node:os"
import { delimiter, dirname, join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { promisify } from "node:util"
import { type Client, createClient, type Transaction } from "@libsql/client"

export type StoreKind = "sqlite" | "postgres" | "redis"

export interface TestStore {
  readonly kind: StoreKind
  /** For the `store` option, or `layerFromUrl`. A server's URL holds `PASSWORD`. */
  readonly url: string
  /** Stops the server and keeps its data. SQLite has no server: its file is locked, so writes fail and reads go on. */
  readonly stop: () => Promise<void>
  /** Freezes the server: connections stay open and nothing answers. For SQLite, the same as `stop`. */
  readonly hang: () => Promise<void>
  /** Ends `stop` or `hang`, at the same URL and with the same data. Does nothing if the store is up. */
  readonly start: () => Promise<void>
  /** What the store has written to disk, as text, for checking that a secret is not in it. */
  readonly dump: () => Promise<string>
  readonly dispose: () => Promise<void>
}

export interface TestServer extends TestStore {
  /** The end of what the server has printed since it last started. */
  readonly log: () => string
}

export const PASSWORD = "store-s3cret"

const run = promisify(execFile)

const locate = (command: string, first: ReadonlyArray<string> = []): string | undefined =>
  [...first, ...(process.env.PATH ?? "").split(delimiter)].map((folder) => join(folder, command)).find(existsSync)

const debianPostgres = (existsSync("/usr/lib/postgresql") ? readdirSync("/usr/lib/postgresql") : [])
  .sort((a, b) => Number(b) - Number(a))
  .map((version) => `/usr/lib/postgresql/${version}/bin`)
const initdb = locate("initdb", debianPostgres)
const redisServer = locate("redis-server")
const pgbouncer = locate("pgbouncer", ["/usr/sbin"])
export const nginx = locate("nginx", ["/usr/sbin"])

/** The path of one of PostgreSQL's programs. */
export const postgresTool = (name: string): string => join(dirname(initdb!), name)

/** Why this kind of server cannot be started here, if it cannot. */
export const whyMissing = (kind: StoreKind | "nginx" | "pgbouncer"): string | undefined => {
  if (kind === "postgres" && !initdb) return "initdb is not installed (on Debian: apt-get install postgresql)"
  if (kind === "redis" && !redisServer) return "redis-server is not installed (on Debian: apt-get install redis-server)"
  if (kind === "nginx" && !nginx) return "nginx is not installed (on Debian: apt-get install nginx)"
  if (kind === "pgbouncer" && !pgbouncer) return "pgbouncer is not installed (on Debian: apt-get install pgbouncer)"
  return undefined
}

const requireInstalled = (kind: StoreKind | "pgbouncer"): void => {
  const reason = whyMissing(kind)
  if (reason) throw new Error(`This test needs ${kind}, but ${reason}.`)
}

const PORTS_PER_WORKER = 1000
const firstPort = 12_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 20) * PORTS_PER_WORKER
let portsTried = randomInt(PORTS_PER_WORKER)

/**
 * A port that stays free until the test uses it. Each of vitest's workers has a range of its own, below the ports that
 * the system gives to `listen(0)` and to outgoing connections.
 */
export const freePort = async (): Promise<number> => {
  for (let attempt = 1; ; attempt++) {
    const port = firstPort + (portsTried++ % PORTS_PER_WORKER)
    const server = createServer().listen(port, "127.0.0.1")
    try {
      await once(server, "listening")
      await once(server.close(), "close")
      return port
    } catch (error) {
      if (attempt === PORTS_PER_WORKER) throw error
    }
  }
}

const makeFolder = (kind: StoreKind): string => mkdtempSync(join(tmpdir(), `mcp-sessions-${kind}-`))

const readFolder = (folder: string): string =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"))
    .join("\n")

interface Program {
  readonly command: string
  readonly args: ReadonlyArray<string>
  readonly folder: string
  /** What it prints once it takes connections. */
  readonly ready: RegExp
  readonly user?: { readonly uid: number; readonly gid: number } | undefined
}

const supervise = async ({ command, args, folder, ready, user }: Program) => {
  let child: ChildProcess | undefined
  let frozen: ReadonlyArray<number> = []
  let output = ""
  const signal = (pids: ReadonlyArray<number>, name: NodeJS.Signals): void => {
    for (const pid of pids) {
      try {
        process.kill(pid, name)
      } catch {
        // It has exited meanwhile.
      }
    }
  }
  const thaw = (): void => {
    signal(frozen, "SIGCONT")
    frozen = []
  }
  const end = (): void => {
    thaw()
    child?.kill("SIGINT")
  }
  const launch = (): Promise<void> =>
    new Promise((resolve, reject) => {
      output = ""
      const started = spawn(command, args, { cwd: folder, env: { ...process.env, LC_ALL: "C" }, ...user })
      child = started
      const read = (chunk: Buffer): void => {
        output = (output + chunk).slice(-4000)
        if (ready.test(output)) resolve()
      }
      started.stdout.on("data", read)
      started.stderr.on("data", read)
      started.on("error", reject).on("exit", () => {
        child = undefined
        reject(new Error(`${command} exited:\n${output}`))
      })
    })
  const start = async (): Promise<void> => {
    thaw()
    // While the server was down, an outgoing connection may have borrowed its port for a moment.
    for (let attempt = 1; !child; attempt++) {
      await launch().catch((error) => (attempt < 5 ? sleep(500) : Promise.reject(error)))
    }
  }
  const stop = async (): Promise<void> => {
    const exited = child && once(child, "exit")
    end()
    await exited
  }
  const hang = async (): Promise<void> => {
    const pid = child!.pid!
    signal([pid], "SIGSTOP")
    // PostgreSQL serves each connection from a child, in a process group of its own.
    const { stdout } = await run("pgrep", ["-P", String(pid)]).catch((error) =>
      error.code === 1 ? { stdout: "" } : Promise.reject(error)
    )
    frozen = [pid, ...stdout.split("\n").filter(Boolean).map(Number)]
    signal(frozen, "SIGSTOP")
  }
  const dispose = async (): Promise<void> => {
    await stop()
    process.off("exit", end)
    rmSync(folder, { recursive: true, force: true })
  }
  process.on("exit", end)
  await start()
  return { start, stop, hang, dispose, log: () => output }
}

/** PostgreSQL refuses to run as root. */
const unprivileged = (): Program["user"] => {
  const id = (flag: string): number => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }))
  return process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : undefined
}

/** Writes files that only the server's user may read, as PostgreSQL demands of a key. */
const writeFiles = (folder: string, files: Readonly<Record<string, string>>, user: Program["user"]): void => {
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(folder, name), text, { mode: 0o600 })
    if (user) chownSync(join(folder, name), user.uid, user.gid)
  }
}

/** `files` are put in its data folder, such as `pg_hba.conf` or `postgresql.auto.conf`. */
export const startPostgres = async (files: Readonly<Record<string, string>> = {}): Promise<TestServer> => {
  requireInstalled("postgres")
  const folder = makeFolder("postgres")
  const user = unprivileged()
  if (user) chownSync(folder, user.uid, user.gid)
  writeFileSync(join(folder, "password"), PASSWORD, { mode: 0o644 })
  const flags = "-D data -U postgres -A password --pwfile password -E UTF8 --no-locale --no-sync"
  await run(postgresTool("initdb"), flags.split(" "), { cwd: folder, ...user })
  writeFiles(join(folder, "data"), files, user)
  const port = await freePort()
  const settings = ["listen_addresses=127.0.0.1", `port=${port}`, "unix_socket_directories=", "fsync=off"]
  const server = await supervise({
    command: postgresTool("postgres"),
    args: ["-D", "data", ...settings.flatMap((setting) => ["-c", setting])],
    ready: /ready to accept connections/,
    folder,
    user
  })
  const url = `postgres://postgres:${PASSWORD}@127.0.0.1:${port}/postgres`
  const dump = async (): Promise<string> => {
    const env = { ...process.env, PGOPTIONS: "-c bytea_output=escape" }
    return (await run(postgresTool("pg_dump"), ["--no-owner", url], { env, maxBuffer: 2 ** 28 })).stdout
  }
  return { kind: "postgres", url, dump, ...server }
}

/** PgBouncer in transaction mode, which gives each statement to the next of its connections to `postgres`. */
export const startPgBouncer = async (postgres: TestStore): Promise<TestStore> => {
  requireInstalled("pgbouncer")
  const [folder, user, url] = [makeFolder("postgres"), unprivileged(), new URL(postgres.url)]
  if (user) chownSync(folder, user.uid, user.gid)
  const port = await freePort()
  const settings = [
    ...["[databases]", `postgres = host=127.0.0.1 port=${url.port}`],
    ...["[pgbouncer]", "listen_addr = 127.0.0.1", `listen_port = ${port}`, "unix_socket_dir ="],
    ...["auth_type = plain", "auth_file = users", "pool_mode = transaction", "server_round_robin = 1"]
  ]
  writeFiles(folder, { "pgbouncer.ini": settings.join("\n"), users: `"postgres" "${PASSWORD}"\n` }, user)
  const server = await supervise({ command: pgbouncer!, args: ["pgbouncer.ini"], ready: /process up/, folder, user })
  url.port = String(port)
  return { ...postgres, url: url.href, ...server }
}

/** `flags` are further arguments of `redis-server`. */
export const startRedis = async (flags: ReadonlyArray<string> = []): Promise<TestStore> => {
  requireInstalled("redis")
  const folder = makeFolder("redis")
  const port = await freePort()
  const address = ["--bind", "127.0.0.1", "--port", String(port), "--requirepass", PASSWORD]
  const server = await supervise({
    command: redisServer!,
    args: [...address, "--appendonly", "yes", "--save", "", ...flags],
    ready: /Ready to accept connections/,
    folder
  })
  const url = `redis://:${PASSWORD}@127.0.0.1:${port}`
  return { kind: "redis", url, dump: async () => readFolder(folder), ...server }
}

const startSqlite = async (): Promise<TestStore> => {
  const folder = makeFolder("sqlite")
  const path = join(folder, "sessions.db")
  let lock: { readonly client: Client; readonly transaction: Transaction } | undefined
  const stop = async (): Promise<void> => {
    for (let attempt = 1; !lock; attempt++) {
      const client = createClient({ url: `file:${path}` })
      try {
        lock = { client, transaction: await client.transaction("write") }
      } catch (error) {
        client.close()
        if (attempt === 1000) throw error
        await sleep(5)
      }
    }
  }
  const start = async (): Promise<void> => {
    await lock?.transaction.rollback()
    lock?.client.close()
    lock = undefined
  }
  const dispose = async (): Promise<void> => {
    await start()
    rmSync(folder, { recursive: true, force: true })
  }
  // Read by another process: closing a file here would drop the locks that this process's connections hold on it.
  const dump = async (): Promise<string> => {
    const files = readdirSync(folder).map((name) => join(folder, name))
    return files.length === 0 ? "" : (await run("cat", files, { maxBuffer: 2 ** 28 })).stdout
  }
  return { kind: "sqlite", url: `sqlite:${path}`, stop, hang: stop, start, dump, dispose }
}

/** An empty store of your own. Call `dispose` when done. */
export const startStore = (kind: StoreKind): Promise<TestStore> =>
  ({ sqlite: startSqlite, postgres: startPostgres, redis: startRedis })[kind]()
