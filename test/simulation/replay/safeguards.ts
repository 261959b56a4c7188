/** The safeguards of keys, streams and tasks in `src`, the edit that removes each, and the invariant that must then break. */
import type { Safeguard } from "../safeguards.ts"
import type { HoardInvariant } from "./hoard.ts"
import type { InvariantName } from "./invariants.ts"
import type { Scenario } from "./scenario.ts"

const REPLAY = "server/internal/replay"

const meets = ({ network }: Scenario, ...faults: Scenario["network"]): boolean =>
  faults.every((fault) => (network as ReadonlyArray<string>).includes(fault))

const losesData = ({ upsets, store }: Scenario, kind: Scenario["store"]): boolean =>
  store === kind && upsets.includes("store loses data")

const expiresSoon = ({ timeToLive }: Scenario): boolean => timeToLive <= 1000

const hasTasks = ({ task, era }: Scenario): boolean => task !== undefined && era !== "stateless"

const hasStoredTasks = (scenario: Scenario): boolean => hasTasks(scenario) && scenario.store !== "none"

const crashesWithTasks = (scenario: Scenario): boolean =>
  hasStoredTasks(scenario) &&
  scenario.task?.timeToLive === 8000 &&
  scenario.storeRate === 0 &&
  scenario.upsets.includes("host crash")

export const SAFEGUARDS: ReadonlyArray<Safeguard<InvariantName, Scenario>> = [
  {
    name: "keys: a request that finds its key's record in memory does not run",
    file: `${REPLAY}/memoryLog.ts`,
    text: 'if (found) return { _tag: "Found", call: found.transcript }',
    without: "",
    breaks: "no unsafe call ran twice",
    needs: ({ store }) => store === "none",
    firstSeed: 10
  },
  {
    name: "keys: a request that loses the create in a store does not run",
    file: `${REPLAY}/storeLog.ts`,
    text: "if (version === undefined) return",
    without: "if (false) return",
    breaks: "no unsafe call ran twice",
    needs: ({ store }) => store !== "none"
  },
  {
    name: "keys: a request runs only if its key is current",
    file: `${REPLAY}/keys.ts`,
    text: " && mayRun(key, standing, timeToLive)",
    without: "",
    breaks: "no key ran that was said not to",
    needs: (scenario) => expiresSoon(scenario) && meets(scenario, "request late"),
    firstSeed: 27
  },
  {
    name: "keys: a key of another log is unknown",
    file: `${REPLAY}/verdicts.ts`,
    text: "key.log === standing.id && ",
    without: "",
    breaks: "no key ran that was said not to",
    needs: ({ store, upsets }) => store === "none" && upsets.includes("host crash"),
    firstSeed: 174
  },
  {
    name: "keys: a store's epoch is part of the log's id",
    file: `${REPLAY}/logRecord.ts`,
    text: "[id, epoch, isLossless]",
    without: "[id, isLossless]",
    breaks: "no key ran that was said not to",
    needs: (scenario) => losesData(scenario, "stamped"),
    firstSeed: 753
  },
  {
    name: "keys: only a lossless store says that a key did not run",
    file: `${REPLAY}/verdicts.ts`,
    text: "standing.isLossless && ",
    without: "",
    breaks: "no key ran that was said not to",
    needs: (scenario) => losesData(scenario, "lossy"),
    firstSeed: 404
  },
  {
    name: "keys: memory raises the horizon when it drops a key",
    file: `${REPLAY}/memoryLog.ts`,
    text: "horizon = Math.max(horizon, expiresAt)",
    without: "",
    breaks: "no unsafe call ran twice",
    needs: (scenario) => scenario.store === "none" && expiresSoon(scenario) && meets(scenario, "copy first"),
    firstSeed: 394
  },
  {
    name: "keys: a sweep raises the horizon before it removes a key",
    file: `${REPLAY}/sweep.ts`,
    text: "if (heads.length > 0)",
    without: "if (false)",
    breaks: "no unsafe call ran twice",
    needs: (scenario) => scenario.store !== "none" && expiresSoon(scenario) && meets(scenario, "copy first"),
    firstSeed: 45
  },
  {
    name: "keys: a key that may have been forgotten is not refused",
    file: `${REPLAY}/keys.ts`,
    text: ": isRemembered(key, standing)",
    without: ": true",
    breaks: "no unsafe call ran twice",
    needs: (scenario) => expiresSoon(scenario) && meets(scenario, "copy first"),
    firstSeed: 267
  },
  {
    name: "keys: a key that a full log has refused stays refused",
    file: `${REPLAY}/memoryLog.ts`,
    text: "expiresAt <= closed || ",
    without: "",
    breaks: "no key ran that was said not to",
    needs: (scenario) => scenario.store === "none" && scenario.maxBytes < 4000 && scenario.timeToLive === 4000,
    firstSeed: 2619
  },
  {
    name: "keys: a record answers to its principal alone",
    file: `${REPLAY}/keys.ts`,
    text: " && entered.call?.principal === principal",
    without: "",
    breaks: "everybody got their own",
    firstSeed: 13
  },
  {
    name: "keys: a call outlives its connection",
    file: "server/internal/http/router.ts",
    text: "keyedCall?.http ?? http",
    without: "http",
    breaks: "cuts alone fail no call",
    needs: ({ isCalm, era }) => isCalm && era !== "legacy"
  },
  {
    name: "keys: the pool cancels by key",
    file: "client/internal/connection/requestsInFlight.ts",
    text: "(isNeedless && !keying)",
    without: "isNeedless",
    breaks: "a call that is given up stops",
    needs: ({ isCalm, era, task }) => isCalm && era === "modern" && !task,
    firstSeed: 932
  },
  {
    name: "keys: a repeat keeps its key",
    file: "client/internal/call/request.ts",
    text: "call.history.key ?? ",
    without: "",
    breaks: "no unsafe call ran twice",
    needs: (scenario) => scenario.store !== "none" && scenario.storeRate > 0.1 && meets(scenario, "copy first"),
    firstSeed: 339
  },
  {
    name: "keys: the refusal of an ask is not the request's",
    file: "client/internal/replay/keyedRequest.ts",
    text: "else awaited.settle(Result.fail(doubt))",
    without: "else awaited.settle(answer)",
    breaks: "no call ran that was said not to",
    needs: (scenario) => meets(scenario, "404"),
    firstSeed: 180
  },
  {
    name: "keys: a 409 that does not name the key is no refusal",
    file: "client/internal/replay/answers.ts",
    text: "? undefined : UNREADABLE",
    without: "? undefined : undefined",
    breaks: "no call ran that was said not to",
    needs: (scenario) => meets(scenario, "409 garbled")
  },
  {
    name: "keys: an ask leaves a record, which stops a late request",
    file: `${REPLAY}/keys.ts`,
    text: "const { key } = keyed",
    without:
      'const { key } = keyed; if (keyed.kind === "ask" && !(yield* log.find(key.text))) return void (yield* concludeUnrun(http, keyed))',
    breaks: "no key ran that was said not to",
    needs: (scenario) => meets(scenario, "request late")
  },
  {
    name: "keys: a call that has started never becomes unrun",
    file: `${REPLAY}/transcript.ts`,
    text: 'if (this.state === "entered") this.end("unrun")',
    without: 'this.end("unrun")',
    breaks: "no key ran that was said not to",
    needs: (scenario) => !scenario.task && scenario.timeToLive === 4000 && meets(scenario, "copy later"),
    firstSeed: 975
  },
  {
    name: "keys: a record that cannot be read is not taken for none",
    file: `${REPLAY}/storeLog.ts`,
    text: '({ _tag: "Unread" })',
    without: '({ _tag: "Full" })',
    breaks: "no key ran that was said not to",
    needs: (scenario) => scenario.store !== "none" && scenario.storeRate > 0.1 && meets(scenario, "copy first"),
    firstSeed: 2239
  },
  {
    name: 'keys: the marks are read anew before "did not run"',
    file: `${REPLAY}/keys.ts`,
    text: "Effect.map(log.standing,",
    without: "Effect.map(log.estimate,",
    breaks: "no key ran that was said not to",
    needs: (scenario) => scenario.replicas > 1 && expiresSoon(scenario) && meets(scenario, "copy first"),
    firstSeed: 1611
  },
  {
    name: "keys: after a cut the pool asks",
    file: "client/internal/replay/keyedRequest.ts",
    text: "else if (doubt) {",
    without: "else if (false) {",
    breaks: "cuts alone fail no call",
    needs: ({ isCalm }) => isCalm
  },
  {
    name: "keys: a store's expired records are swept",
    file: `${REPLAY}/storeLog.ts`,
    text: 'supervisor.every("replay sweep", sweepInterval, sweep)',
    without: "",
    breaks: "what has expired is reaped",
    needs: (scenario) => scenario.store !== "none" && expiresSoon(scenario),
    firstSeed: 20
  },
  {
    name: "streams: only its own session resumes a stream",
    file: `${REPLAY}/streams.ts`,
    // biome-ignore lint/suspicious/noTemplateCurlyInString: source text
    text: "${owner.record.id}/",
    without: "",
    breaks: "everybody got their own",
    needs: ({ era, isCalm }) => era === "legacy" && !isCalm,
    firstSeed: 163
  },
  {
    name: "tasks: a later attempt follows its task, and starts no other",
    file: "client/internal/call/send.ts",
    text: "startedTasks.set(call.history, taskId)",
    without: "",
    breaks: "no unsafe call ran twice",
    needs: (scenario) => scenario.task !== undefined && scenario.era === "modern" && meets(scenario, "400 twice"),
    firstSeed: 109
  },
  {
    name: "tasks: a task answers to its principal alone",
    file: "server/internal/tasks/record.ts",
    text: "principal ?? null, ",
    without: "",
    breaks: "everybody got their own",
    needs: ({ task, isCalm }) => task !== undefined && !isCalm,
    firstSeed: 54
  },
  {
    name: "tasks: a failure to collect does not say that the tool did not run",
    file: "client/internal/tasks/handles.ts",
    text: "aboutTask(poolName, error))",
    without: "error)",
    breaks: "no call ran that was said not to",
    needs: (scenario) => hasTasks(scenario) && meets(scenario, "404"),
    firstSeed: 1084
  },
  {
    name: "tasks: a task that is not known may have run",
    file: "client/internal/tasks/outcomes.ts",
    text: 'new OutcomeUnknown({ reason: "unfinished", message, ...(cause && { cause }) })',
    without: 'cause ?? new OutcomeUnknown({ reason: "unfinished", message })',
    breaks: "no call ran that was said not to",
    needs: (scenario) => hasTasks(scenario) && scenario.task?.timeToLive === 1000,
    firstSeed: 72
  },
  {
    name: "tasks: the runner does not overwrite an outcome",
    file: "server/internal/tasks/runningTask.ts",
    text: 'record.status === "working" ? change(record) : record',
    without: "change(record)",
    breaks: "a task keeps its outcome",
    needs: (scenario) => hasTasks(scenario) && scenario.replicas > 1
  },
  {
    name: "tasks: a cancellation does not overwrite a result",
    file: "server/internal/tasks/tasks.ts",
    text: 'return record.status === "working"',
    without: "return true",
    breaks: "a task keeps its outcome",
    needs: hasTasks
  },
  {
    name: "tasks: a task that cannot be renewed is stopped",
    file: "server/internal/tasks/runningTask.ts",
    text: 'Effect.map(untilLapsed(renew, term), () => this.controller.abort(hostError("lapsed")))',
    without: "untilLapsed(renew, term)",
    breaks: "a task stops before its record runs out",
    needs: (scenario) =>
      hasTasks(scenario) &&
      scenario.task?.timeToLive === 8000 &&
      scenario.store !== "none" &&
      scenario.upsets.includes("store outage"),
    firstSeed: 1278
  },
  {
    name: "tasks: a tool does not begin if its record was not stored",
    file: "server/internal/turn/play.ts",
    text: "Effect.andThen(task.begin,",
    without: "Effect.andThen(Effect.ignore(task.begin),",
    breaks: "a task begins only with a live record",
    needs: (scenario) => hasStoredTasks(scenario) && scenario.storeRate > 0.1,
    firstSeed: 97
  },
  {
    name: "tasks: a tool does not begin on a record that has run out",
    file: "server/internal/tasks/runningTask.ts",
    text: "store.isShared && store.now() >= term.endsAt",
    without: "false",
    breaks: "a task begins only with a live record",
    needs: (scenario) =>
      hasStoredTasks(scenario) &&
      scenario.storeRate > 0.1 &&
      scenario.storeTimeout > 4000 &&
      scenario.storeFaults.includes("answers late"),
    firstSeed: 2102
  },
  {
    name: "tasks: whoever reads a dead replica's task finds it failed",
    file: "server/internal/tasks/taskStore.ts",
    text: "(stored.claimed || (stored.expired && !isRunner))",
    without: "false",
    breaks: "a task's death is noticed in time",
    needs: crashesWithTasks,
    firstSeed: 29783
  },
  {
    name: "tasks: a sweep records a death, and keeps the task",
    file: "server/internal/tasks/taskStore.ts",
    text: 'return this.write(stored, ended(record, stopped("died"), this.now()))',
    without: "return this.drop(stored)",
    breaks: "a task's death is noticed in time",
    needs: crashesWithTasks,
    firstSeed: 1742
  },
  {
    name: "tasks: a task that waits for its turn outlives its session",
    file: "server/internal/conversation/owner.ts",
    text: "confirm: Effect.void }",
    without: "confirm: this.confirm }",
    breaks: "cuts alone fail no call",
    needs: (scenario) =>
      hasStoredTasks(scenario) && scenario.isCalm && scenario.era === "legacy" && scenario.deletesSessions,
    firstSeed: 521
  },
  {
    name: "tasks: the tasks of one conversation take turns",
    file: "server/internal/turn/play.ts",
    text: "current.isExclusive ? hosted.owner.takeTurn(controller, run) : run",
    without: "run",
    breaks: "turns of one conversation never overlap",
    needs: ({ task, era }) => task !== undefined && era === "legacy"
  },
  {
    name: "tasks: expired tasks are swept",
    file: "server/internal/tasks/tasks.ts",
    text: "Effect.ignore(store.sweep)",
    without: "Effect.void",
    breaks: "what has expired is reaped",
    needs: (scenario) => scenario.task !== undefined && scenario.store !== "none" && expiresSoon(scenario)
  }
]

export const OF_HOARD: ReadonlyArray<Safeguard<HoardInvariant, undefined>> = [
  {
    name: "tasks: a task that is kept stays counted",
    file: "server/internal/tasks/allowance.ts",
    text: "if (!record || record.collected)",
    without: "if (true)",
    breaks: "what one principal keeps is bounded"
  },
  {
    name: "tasks: only a collected task makes way",
    file: "server/internal/tasks/allowance.ts",
    text: "if (record?.collected)",
    without: "if (record)",
    breaks: "a result is kept until it is collected"
  }
]
