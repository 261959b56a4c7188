import { Exit } from "effect"
import * as Errors from "mcp-sessions"
import { describe, expect, it } from "vitest"
import {
  decide,
  type Facts,
  later,
  type OutOfTime,
  type Ran,
  ranAfter
} from "../../../src/client/internal/call/decision.ts"

const message = "pool: it failed. The call did not run."
const FAILURES = {
  lost: new Errors.SessionTerminated({ reason: "forgotten", message, completedCalls: 0 }),
  busy: new Errors.Unavailable({ reason: "overloaded", message }),
  refused: new Errors.Unauthorized({ reason: "unauthenticated", message, status: 401 }),
  cut: new Errors.OutcomeUnknown({ reason: "cut", message: "cut" }),
  closed: new Errors.OutcomeUnknown({ reason: "closed", message: "closed" }),
  rpc: new Errors.RequestError({ reason: "rpc", message: "rpc", code: -32602 }),
  mismatch: new Errors.RequestError({ reason: "rpc", message: "rpc", code: -32020, status: 400 }),
  ownCode: new Errors.RequestError({ reason: "rpc", message: "rpc", code: -32020 }),
  seeOther: new Errors.RequestError({ reason: "redirect", message: "moved", status: 303 }),
  http: new Errors.RequestError({ reason: "http", message, status: 400 }),
  tool: new Errors.ToolError({ reason: "tool", message: "tool", tool: "t", result: { content: [] } }),
  invalid: new Errors.InvalidResult({ reason: "malformed", message: "invalid" }),
  hook: new Errors.HookError({ reason: "headers", message, cause: undefined }),
  full: new Errors.PoolExhausted({ reason: "capacity", message }),
  late: { _tag: "OutOfTime", timeout: 5, isShutdown: false, lastFailure: undefined } as OutOfTime,
  shutdown: { _tag: "OutOfTime", timeout: 5, isShutdown: true, lastFailure: undefined } as OutOfTime
}
type Failure = keyof typeof FAILURES

const RANS: ReadonlyArray<Ran> = ["no", "answered", "unknown", "abandoned"]

/** A handle's call of a tool that is not idempotent. */
const USUAL: Facts = {
  name: "pool",
  isReadOnly: false,
  isRepeatable: false,
  session: "kept",
  isAttached: false,
  mayReplace: true,
  keepsDying: false,
  canRefresh: false
}
const idempotent = { isRepeatable: true }
const safe = { isRepeatable: true, isReadOnly: true }
const leased = { mayReplace: false, session: "lost" } as const

describe("what the end of a request shows", () => {
  it.each<[Failure, Ran]>([
    ["lost", "no"],
    ["busy", "no"],
    ["refused", "no"],
    ["http", "no"],
    ["mismatch", "no"],
    ["rpc", "answered"],
    ["ownCode", "answered"],
    ["seeOther", "answered"],
    ["invalid", "answered"],
    ["cut", "unknown"]
  ])("%s: %s", (failure, ran) => expect(ranAfter(Exit.fail(FAILURES[failure] as any), true)).toBe(ran))

  it("a result, and an interruption before and after the server took it", () => {
    const ends = [ranAfter(Exit.void, true), ranAfter(Exit.interrupt(), false), ranAfter(Exit.interrupt(), true)]
    expect(ends).toEqual(["answered", "no", "abandoned"])
  })

  it("only ever moves forward", () => {
    for (const [i, a] of RANS.entries())
      for (const [j, b] of RANS.entries()) expect(later(a, b)).toBe(RANS[Math.max(i, j)])
  })
})

describe("the decision", () => {
  it.each<[Failure, Ran, Partial<Facts>, string]>([
    ["lost", "no", { session: "lost" }, "repeat SessionTerminated forgotten"],
    ["lost", "no", leased, "fail SessionTerminated forgotten"],
    ["lost", "no", { mayReplace: false, session: "none" }, "repeat SessionTerminated forgotten"],
    ["lost", "no", { session: "lost", isAttached: true }, "fail SessionTerminated attached"],
    ["lost", "no", { session: "lost", keepsDying: true }, "repeat SessionTerminated no-affinity"],
    ["lost", "answered", leased, "fail OutcomeUnknown unfinished"],
    ["busy", "no", {}, "repeat Unavailable overloaded"],
    ["busy", "unknown", idempotent, "repeat OutcomeUnknown unfinished"],
    ["busy", "unknown", safe, "repeat Unavailable overloaded"],
    ["refused", "no", {}, "fail Unauthorized unauthenticated"],
    ["refused", "no", { canRefresh: true }, "refresh Unauthorized unauthenticated"],
    ["refused", "answered", {}, "fail OutcomeUnknown unfinished"],
    ["cut", "unknown", {}, "fail OutcomeUnknown cut"],
    ["cut", "unknown", idempotent, "repeat OutcomeUnknown cut"],
    ["cut", "unknown", { ...safe, session: "lost" }, "repeat OutcomeUnknown cut"],
    ["cut", "unknown", { ...safe, ...leased }, "fail OutcomeUnknown cut"],
    ["closed", "unknown", safe, "fail OutcomeUnknown closed"],
    ["rpc", "answered", {}, "fail RequestError rpc"],
    ["rpc", "unknown", idempotent, "fail OutcomeUnknown unfinished"],
    ["http", "no", {}, "fail RequestError http"],
    ["tool", "unknown", idempotent, "fail ToolError tool"],
    ["invalid", "answered", safe, "fail InvalidResult malformed"],
    ["hook", "no", {}, "fail HookError headers"],
    ["full", "no", {}, "fail PoolExhausted capacity"],
    ["late", "no", {}, "fail Unavailable timeout"],
    ["late", "answered", {}, "fail OutcomeUnknown timeout"],
    ["seeOther", "answered", {}, "fail RequestError redirect"],
    ["late", "abandoned", {}, "fail OutcomeUnknown timeout"],
    ["late", "unknown", idempotent, "fail OutcomeUnknown unfinished"],
    ["shutdown", "no", {}, "fail PoolClosed shutdown"],
    ["shutdown", "abandoned", {}, "fail OutcomeUnknown closed"]
  ])("%s, ran: %s, %o", (failure, ran, facts, expected) => {
    const { next, error } = decide(FAILURES[failure], ran, { ...USUAL, ...facts })
    expect(`${next} ${error._tag} ${error.reason}`).toBe(expected)
  })

  it("never says of a tool that may have run that it did not", () => {
    for (const failure of Object.values(FAILURES)) {
      for (const ran of RANS.slice(1)) {
        const { error } = decide(failure, ran, USUAL)
        expect(["OutcomeUnknown", "ToolError", "InvalidResult", "answer"]).toContain(
          ["rpc", "redirect"].includes(error.reason) ? "answer" : error._tag
        )
        expect(error.message).not.toContain("did not run")
      }
    }
  })
})
