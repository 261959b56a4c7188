/** Kills a server under 50 calls that must not be repeated, and starts it again. */
import type { Session, SessionPool } from "mcp-sessions/promise"
import { expect } from "vitest"
import { eventually, type RealServer } from "./realServer.ts"

export interface Subject {
  readonly server: RealServer
  readonly pool: SessionPool
  /** Makes the call named `key`. If it `hangs`, the server must not answer it. */
  readonly call: (session: Session, key: string, hangs: boolean) => Promise<unknown>
  /** The key of each call that reached the tool, as often as it did. */
  readonly runs: () => Array<string>
}

const keys = (prefix: string, count: number): Array<string> => Array.from({ length: count }, (_, n) => `${prefix}-${n}`)

/** On five sessions, 25 calls are in flight when the server dies, and 25 more are made while it is down. */
export const expectToSurviveRestart = async ({ server, pool, call, runs }: Subject): Promise<void> => {
  const [before, cut, waiting, after] = [keys("before", 5), keys("cut", 25), keys("waiting", 25), keys("after", 5)]
  const callAll = (all: Array<string>): Promise<Array<string>> =>
    Promise.all(
      all.map((key, n) =>
        call(pool.session({ principal: `user-${n % 5}` }), key, all === cut).then(
          () => "ok",
          (error) => (error._tag === "OutcomeUnknown" ? error._tag : String(error))
        )
      )
    )

  expect(await callAll(before)).toEqual(before.map(() => "ok"))
  const inFlight = callAll(cut)
  await eventually(() => expect(runs()).toEqual(expect.arrayContaining(cut)))
  await server.kill()
  expect(await inFlight).toEqual(cut.map(() => "OutcomeUnknown"))

  const whileDown = callAll(waiting)
  await server.start()
  expect(await whileDown).toEqual(waiting.map(() => "ok"))
  expect(await callAll(after)).toEqual(after.map(() => "ok"))
  expect(runs().sort()).toEqual([...before, ...cut, ...waiting, ...after].sort())
}
