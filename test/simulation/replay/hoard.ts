/** One user starts more tasks than a host keeps, and collects a few. That takes too many calls for the small profile. */
import { Effect, Logger } from "effect"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { Dice } from "../dice.ts"
import { Timeline } from "../timeline.ts"

export type HoardInvariant = "what one principal keeps is bounded" | "a result is kept until it is collected"

interface Violation {
  readonly invariant: HoardInvariant | "every run ends"
  readonly detail: string
}

/** The limit that `docs/tasks.md` states. */
const MAX_KEPT = 1000

const story = Effect.fnUntraced(function* (dice: Dice, violations: Array<Violation>) {
  const server = AgentServer.make({ name: "work", task: { timeToLive: "1 hour" }, run: ({ request }) => request })
  const host = yield* Effect.orDie(SessionHost.make({ server, principal: () => "alice" }))
  const headers = { accept: "application/json, text/event-stream", "content-type": "application/json" }
  const post = (method: string, params: object) =>
    Effect.promise(() => {
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params })
      return host.fetch(new Request("http://localhost/mcp", { method: "POST", headers, body }))
    })
  const resultOf = (method: string, params: object) =>
    Effect.flatMap(post(method, params), (response) =>
      Effect.promise(async () => ((await response.json()) as any).result)
    )

  const clientInfo = { name: "hoard", version: "1.0.0" }
  const opened = yield* post("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo })
  Object.assign(headers, { "mcp-session-id": opened.headers.get("mcp-session-id") })

  const uncollected: Array<string> = []
  const collected: Array<string> = []
  for (let left = MAX_KEPT + dice.between(30, 60); left > 0; left--) {
    const started = yield* resultOf("tools/call", { name: "work", arguments: { request: "tea" }, task: {} })
    const taskId = started?.task?.taskId
    if (!taskId) continue
    const isCollected = dice.chance(0.02)
    if (isCollected) yield* resultOf("tasks/result", { taskId })
    ;(isCollected ? collected : uncollected).push(taskId)
  }

  const countKept = (ids: Array<string>) =>
    Effect.map(
      Effect.forEach(ids, (taskId) => resultOf("tasks/get", { taskId })),
      (all) => all.filter(Boolean).length
    )
  const waiting = yield* countKept(uncollected)
  const kept = waiting + (yield* countKept(collected))
  if (kept > MAX_KEPT) violations.push({ invariant: "what one principal keeps is bounded", detail: `${kept} are kept` })
  if (waiting < uncollected.length) {
    const detail = `${uncollected.length - waiting} were dropped`
    violations.push({ invariant: "a result is kept until it is collected", detail })
  }
}, Effect.scoped)

export const simulate = async (seed: number): Promise<{ readonly violations: ReadonlyArray<Violation> }> => {
  const violations: Array<Violation> = []
  const program = Effect.provide(story(new Dice(seed), violations), Logger.layer([]))
  const stuck = await new Timeline().run(program, { seed, stepsBeforeYield: 2048, leadIn: 0, observe: () => {} })
  return { violations: stuck ? [{ invariant: "every run ends", detail: stuck }] : violations }
}
