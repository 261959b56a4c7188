import type { Session } from "../../client/Session.ts"
import type { Message } from "../../protocol/messages.ts"
import type { SessionRecord } from "../types.ts"
import type { FakeRequest } from "./call.ts"

/** An HTTP request that no fault has stopped. A GET or a DELETE has no `message`. */
export interface Incoming extends Omit<FakeRequest, "id"> {
  readonly message: Message | undefined
}

/** The part of a fake that differs between the revisions with sessions and revision 2026-07-28. */
export interface Era {
  /** The requests that a pool sends by itself, before or beside its caller's. */
  readonly setUpMethods: ReadonlyArray<string>
  serve(incoming: Incoming): void
  notify(notification: Session.Notification): void
  /** Loses what a restart would. */
  forget(): void
  records(): Array<SessionRecord>
}
