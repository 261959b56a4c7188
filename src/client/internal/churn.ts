import { CREDENTIALS } from "../../protocol/headers.ts"
import { differingHeaders } from "./identity.ts"
import type { Telemetry } from "./telemetry.ts"

/** Sessions in a row, each used once and different in the same header, before that header is named. */
const STREAK = 20

/** Notices a header that changes on every request, and so fills the pool with sessions that are used once. */
export class Churn {
  private readonly name: string
  private readonly telemetry: Telemetry
  private previous: string | undefined
  private streaks = new Map<string, number>()

  constructor(name: string, telemetry: Telemetry) {
    this.name = name
    this.telemetry = telemetry
  }

  evicted(key: string, calls: number): void {
    const headers = calls === 1 && this.previous !== undefined ? differingHeaders(this.previous, key) : []
    this.previous = key
    this.streaks = new Map(headers.map((header) => [header, (this.streaks.get(header) ?? 0) + 1]))
    const [header] = [...this.streaks].find(([, streak]) => streak >= STREAK) ?? []
    if (header === undefined) return
    const advice = CREDENTIALS.has(header) ? "Give the identity a principal" : "Add it to ignoreHeaders"
    this.telemetry.warn(
      "churn",
      `${this.name}: the header ${header} differs on every request, so each opens a session that is never used again. ${advice}.`,
      Infinity
    )
  }
}
