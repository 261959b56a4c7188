/** The hosted application. It records every run of its tool, and all that is done to its conversations. */
import { fromJsonSchema, McpServer, type ServerContext } from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import { AgentServer, type Connection, type Conversation, type Conversations } from "mcp-sessions/server"
import {
  type Activity,
  isGone,
  type Moment,
  type Process,
  type Conversation as Recorded,
  type Resource
} from "./history.ts"
import type { World } from "./world.ts"

export const TOOL = "work"
const PROGRESS_INTERVAL = 1000
const ANSWER_TIMEOUT = 2000

const inputSchema = fromJsonSchema<{ request: string }>({
  type: "object",
  properties: { request: { type: "string" } },
  required: ["request"]
})

const resultOf = (token: string, isError: boolean) => ({ content: [{ type: "text" as const, text: token }], isError })

export class App {
  readonly conversations: Conversations
  private readonly world: World
  private readonly host: Process
  private readonly running = new Set<Activity>()
  private readonly agent: (connection: Connection) => McpServer
  private servers = 0

  constructor(world: World, host: Process) {
    this.world = world
    this.host = host
    this.conversations = {
      create: (conversation) => this.create(conversation),
      open: world.scenario.opens ? (conversation) => this.open(conversation) : undefined,
      delete: (conversation) => this.delete(conversation)
    }
    this.agent = AgentServer.make({
      name: TOOL,
      multiTurn: world.scenario.app === "multiTurn",
      run: ({ request, conversation, progress }) => {
        this.started(request, conversation.principal)
        // The host takes a promise here too, which is how the Promise API hands it one.
        return this.use(request, conversation, progress(request)) as Effect.Effect<never>
      }
    })
  }

  readonly server = (connection: Connection): McpServer => {
    const { world, host } = this
    const server = world.scenario.app === "tools" ? this.plainServer(connection) : this.agent(connection)
    const resource = world.opened("server", host)
    world.history.measure(`servers in ${host.name}`, ++this.servers, world.scenario.host.capacity)
    const close = server.close.bind(server)
    server.close = () => {
      if (resource.closes++ === 0) this.servers--
      return close()
    }
    return server
  }

  /** The process is gone, and so is whatever it was doing. */
  halt(): void {
    for (const activity of this.running) activity.to ??= this.world.moment()
  }

  private create(conversation: Omit<Conversation, "data">): Effect.Effect<unknown, string> {
    if (isGone(this.host)) return Effect.void
    const { name, creates } = this.recordOf(conversation)
    return this.during(creates, {}, `create ${name}`, Effect.as(this.unreliably("create"), name))
  }

  /** It acquires the value before it may fail, as a browser is started before its first page is loaded. */
  private open(conversation: Conversation): Effect.Effect<unknown, string, Scope.Scope> {
    const { world, host } = this
    if (isGone(host)) return Effect.void
    const { name, values, uses } = this.recordOf(conversation)
    const acquire = Effect.sync(() => {
      const value = world.opened("value", host)
      values.push(value)
      world.note(`${host.name} opens ${value.name} of ${name}`, "value opened")
      return value
    })
    const release = (value: Resource): Effect.Effect<void> =>
      Effect.suspend(() => {
        for (const use of uses) if (use.value === value && !use.to) use.lostValue = true
        return Effect.map(world.timeline.sleep(world.dice.pick([0, 0, 10, 200])), () => {
          value.closes++
          world.note(`${host.name} has closed ${value.name} of ${name}`)
        })
      })
    return Effect.tap(Effect.acquireRelease(acquire, release), () => this.unreliably("open"))
  }

  private delete(conversation: Conversation): Effect.Effect<void, string> {
    const { host } = this
    if (isGone(host)) return Effect.void
    const { name, values, deletes } = this.recordOf(conversation)
    const hadValue = values.some(({ owner, closes }) => owner === host && closes === 0)
    const attempt = { duringShutdown: host.state === "stopping", hadValue, succeeded: false }
    const deleted = Effect.map(this.unreliably("delete"), () => {
      attempt.succeeded = !isGone(host)
    })
    return this.during(deletes, attempt, `delete ${name}`, deleted)
  }

  private plainServer(connection: Connection): McpServer {
    const { timeline, history } = this.world
    const server = new McpServer({ name: "plain", version: "1.0.0" })
    server.registerTool(TOOL, { inputSchema }, ({ request: token }, { mcpReq }) => {
      this.started(token, connection.principal)
      const params = { progressToken: mcpReq._meta?.progressToken ?? "", progress: 1, message: token }
      const progress = Effect.ignore(
        Effect.tryPromise(() => mcpReq.notify({ method: "notifications/progress", params }))
      )
      const { usesConversation, elicits } = history.calls.get(token)!.behaviour
      const work = () =>
        usesConversation
          ? connection.withConversation((conversation) => this.use(token, conversation, progress))
          : timeline.promise(this.work(token, progress), mcpReq.signal)
      return elicits ? timeline.promise(this.elicit(token, mcpReq), mcpReq.signal).then(work) : work()
    })
    return server
  }

  /** The tool goes on without an answer: there is none without a session, or from another replica. */
  private elicit(token: string, { send }: ServerContext["mcpReq"]): Effect.Effect<void> {
    const params = { message: token, requestedSchema: { type: "object", properties: { token: { type: "string" } } } }
    return Effect.tryPromise((signal) => send({ method: "elicitation/create", params }, { signal })).pipe(
      Effect.map(({ content }) => {
        this.world.history.calls.get(token)!.heard.push(String(content?.token))
        this.world.note(`${this.host.name} has an answer for ${token}`, "elicitation answered")
      }),
      Effect.timeout(ANSWER_TIMEOUT),
      Effect.ignore
    )
  }

  private started(token: string, principal: string | undefined): void {
    if (isGone(this.host)) return
    this.world.history.runs.push({ token, principal })
    this.world.note(`${this.host.name} runs ${token}`)
  }

  /** An effect, which an abort interrupts, or a promise, which it does not. */
  private use(token: string, conversation: Conversation, progress: Effect.Effect<void>) {
    const { timeline, history } = this.world
    if (isGone(this.host)) return Effect.succeed(resultOf(token, true))
    const { name, values, uses } = this.recordOf(conversation)
    const { value } = conversation
    const lostValue = values.some((own) => own === value && own.closes > 0)
    const work = this.during(uses, { token, value, lostValue }, `${token} in ${name}`, this.work(token, progress))
    return history.calls.get(token)!.behaviour.ignoresAbort ? timeline.promise(work) : work
  }

  private work(token: string, progress: Effect.Effect<void>) {
    const { history, scenario } = this.world
    const { millis, reportsProgress, fails, ignoresAbort } = history.calls.get(token)!.behaviour
    const duration = ignoresAbort ? Math.min(millis, scenario.longestUnstoppable) : millis
    return Effect.gen({ self: this }, function* () {
      for (let left = duration; left > 0 && !isGone(this.host); left -= PROGRESS_INTERVAL) {
        if (reportsProgress) yield* progress
        yield* Effect.sleep(Math.min(left, PROGRESS_INTERVAL))
      }
      return resultOf(token, fails)
    })
  }

  private unreliably(name: "create" | "open" | "delete"): Effect.Effect<void, string> {
    const { world, host } = this
    const fault = world.fault(world.scenario.faults.callbackRate, ["fails", "is slow"])
    if (fault) world.note(`${host.name} ${name} ${fault}`, `${name} ${fault}`)
    const slow = name === "create" ? Math.min(3000, world.scenario.longestUnstoppable) : 3000
    // Another service does the work, so it goes on while this process stalls.
    const pause = world.timeline.sleep(fault === "is slow" ? slow : world.dice.pick([0, 0, 10, 200]))
    return fault === "fails" ? Effect.andThen(pause, Effect.fail(`${name} failed on purpose`)) : pause
  }

  private during<D extends object, A, E>(
    list: Array<Activity & D>,
    details: D,
    label: string,
    work: Effect.Effect<A, E>
  ) {
    const { world, host } = this
    return Effect.acquireUseRelease(
      Effect.sync(() => {
        const activity: Activity & D = Object.assign(details, { host, from: world.moment() })
        list.push(activity)
        this.running.add(activity)
        world.note(`${host.name} begins ${label}`)
        if (isGone(host)) this.halt()
        return activity
      }),
      () => work,
      (activity, exit) =>
        Effect.sync(() => {
          this.running.delete(activity)
          if (!activity.to) world.note(`${host.name} ends ${label}: ${exit._tag}`)
          activity.to ??= this.endOf(activity)
        })
    )
  }

  /** Work that stops in the instant in which its process wakes has done nothing since the process stalled. */
  private endOf({ from }: Activity): Moment {
    const now = this.world.moment()
    const { stall } = this.host
    if (stall?.until !== now.time || from.time === now.time) return now
    return stall.from.step > from.step ? stall.from : from
  }

  private recordOf({ id, principal }: Omit<Conversation, "data">): Recorded {
    const { conversations } = this.world.history
    const record = conversations.get(id) ?? {
      name: this.world.alias(id),
      principal,
      creates: [],
      values: [],
      uses: [],
      deletes: []
    }
    conversations.set(id, record)
    return record
  }
}
