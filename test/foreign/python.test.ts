/** The pool against real servers in Python. `install.sh` installs them. */
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { Endpoint, type Session } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { textOf } from "../support/pool.ts"
import { binOf, type Environment, skips } from "./support/installed.ts"
import { eventually, type Program, poolOn, scratchFolder, startServer, stdioOf } from "./support/realServer.ts"
import { expectToSurviveRestart } from "./support/restart.ts"

const SCRIPT = fileURLToPath(new URL("programs/server.py", import.meta.url))

interface Kind {
  readonly name: string
  readonly environment: Environment
  readonly library: "sdk" | "fastmcp"
}

const NEW_SDK: Kind = { name: "the Python SDK 1.28", environment: "python", library: "sdk" }
const OLD_SDK: Kind = { name: "the Python SDK 1.9", environment: "python-old", library: "sdk" }
const KINDS: ReadonlyArray<Kind> = [NEW_SDK, OLD_SDK, { name: "FastMCP", environment: "python", library: "fastmcp" }]

const handlers: Session.Handlers = {
  sampling: () => ({ role: "assistant", model: "none", content: { type: "text", text: "green" } })
}

const programOf = ({ environment, library }: Kind, transport: string, cwd: string, port = 0): Program => ({
  command: join(binOf(environment), "python"),
  args: [SCRIPT, library, transport, String(port), "ledger"],
  cwd,
  // FastMCP would otherwise ask the network for a newer version.
  env: { HOME: cwd, FASTMCP_CHECK_FOR_UPDATES: "off" }
})

const serve = async (kind: Kind, transport: "http" | "stateless" | "sse") => {
  const folder = scratchFolder()
  const ledger = join(folder, "ledger")
  writeFileSync(ledger, "")
  const server = await startServer((port) => programOf(kind, transport, folder, port))
  const endpoint = transport === "sse" ? Endpoint.sse(`${server.origin}/sse`) : Endpoint.http(`${server.origin}/mcp`)
  const pool = await poolOn(endpoint, { handlers })
  return { server, pool, runs: () => readFileSync(ledger, "utf8").split("\n").filter(Boolean) }
}

const charge = (session: Session, key: string, hangs: boolean, options?: Session.CallOptions) =>
  session.callTool("charge", { key, seconds: hangs ? 80 : 0 }, options)

const expectListAndCall = async (session: Session): Promise<void> => {
  expect((await session.listTools()).map(({ name }) => name).sort()).toEqual(["ask", "charge", "echo", "report"])
  expect(textOf(await session.callTool("echo", { text: "héllo ✓" }))).toBe("héllo ✓")
}

const expectProgress = async (session: Session): Promise<void> => {
  const heard: Array<number> = []
  await session.callTool("report", {}, { timeout: 20_000, onProgress: ({ progress }) => heard.push(progress) })
  expect(heard).toEqual([1, 2, 3])
}

const expectSampling = async (session: Session): Promise<void> =>
  expect(textOf(await session.callTool("ask", {}, { timeout: 20_000 }))).toBe("green")

const expectEverything = async (session: Session): Promise<void> => {
  await expectListAndCall(session)
  await expectProgress(session)
  await expectSampling(session)
}

for (const kind of KINDS) {
  describe.skipIf(skips(kind.environment))(kind.name, () => {
    it("lists, calls, reports progress and samples, before and after it is killed under 50 calls", async () => {
      const subject = await serve(kind, "http")
      await expectEverything(subject.pool.session())
      await expectToSurviveRestart({ ...subject, call: charge })
      await expectEverything(subject.pool.session())
    })

    // The SDK 1.9 goes down for good on a method that it does not know, such as server/discover.
    it("works with no sessions", async () => {
      const { pool } = await serve(kind, "stateless")
      for (const principal of ["ann", "bob"]) await expectListAndCall(pool.session({ principal }))
    })

    it("works over HTTP+SSE", async () => {
      await expectEverything((await serve(kind, "sse")).pool.session())
    })

    it("works over stdio", async () => {
      const pool = await poolOn(stdioOf(programOf(kind, "stdio", scratchFolder())), { handlers })
      await expectEverything(pool.session())
    })
  })
}

describe.skipIf(skips(NEW_SDK.environment))(NEW_SDK.name, () => {
  // It sends both on the GET stream, and drops them until that is open. A pool that does not wait loses that race at times.
  it("loses no progress or sampling of a session's first call, in 40 sessions", async () => {
    const { pool } = await serve(NEW_SDK, "http")
    for (let n = 0; n < 40; n++)
      await (n % 2 ? expectProgress : expectSampling)(pool.session({ principal: `user-${n}` }))
  })
})

describe.skipIf(skips(OLD_SDK.environment))(OLD_SDK.name, () => {
  it("has its session replaced when a cancellation makes it cut every reply, and no call runs twice", async () => {
    const { pool, runs } = await serve(OLD_SDK, "http")
    const session = pool.session()
    const controller = new AbortController()
    const cancelled = charge(session, "cancelled", true, { signal: controller.signal })
    await eventually(() => expect(runs()).toEqual(["cancelled"]))
    controller.abort()
    await expect(cancelled).rejects.toThrow()

    // A call may overtake the cancellation, so a success counts only after a failure.
    const outcomes: Array<string> = []
    const hasHealed = (): boolean => outcomes.at(-1) === "ok" && outcomes.some((outcome) => outcome !== "ok")
    while (!hasHealed() && outcomes.length < 10) {
      outcomes.push(
        await charge(session, `call-${outcomes.length}`, false).then(
          () => "ok",
          (error) => error._tag
        )
      )
    }
    expect(outcomes.join(" ")).toMatch(/^(ok )*(OutcomeUnknown )+ok$/)
    await expectEverything(session)
    expect(runs()).toEqual([...new Set(runs())])
  })
})
