import type { Params } from "../../../protocol/messages.ts"
import type { Connection } from "../connection/connection.ts"
import { later, type Ran } from "./decision.ts"

/** What a call has done so far, over all of its attempts. */
export class History {
  /** The session of the current attempt, once it has borrowed one. */
  connection: Connection | undefined
  /** The id of the latest request. */
  requestId: string | undefined
  /** What the next `input_required` round adds to the request. A repeat goes on from here. */
  round: { readonly count: number; readonly params: Params } | undefined
  /** The key with which the current round has been sent, until the host has answered or refused it. A repeat keeps it. */
  key: string | undefined
  private furthest: Ran = "no"

  get ran(): Ran {
    return this.furthest
  }

  get mayHaveRun(): boolean {
    return this.furthest !== "no"
  }

  advance(ran: Ran): void {
    this.furthest = later(this.furthest, ran)
  }
}
