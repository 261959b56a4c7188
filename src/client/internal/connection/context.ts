import type { Progress } from "@modelcontextprotocol/client"
import type { Context } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { Session } from "../../Session.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import type { Peer } from "./peer.ts"

/** On whose behalf a request is sent, and who takes the server's questions and progress about it. */
export interface RequestContext {
  readonly caller: ResolvedIdentity
  /** The caller's headers, and the call's own. */
  readonly headers: HeaderMap
  readonly meta?: Params | undefined
  /** The services of the calling fiber, with which `handlers` run. */
  readonly services?: Context.Context<never>
  readonly handlers?: Session.Handlers | undefined
  /** For `subscriptions/listen`: the server has said what it will send. */
  readonly onAcknowledged?: ((params: Params | undefined) => void) | undefined
  readonly onProgress?: ((progress: Progress) => void) | undefined
  /** Set for a request that a proxy passes on. */
  readonly peer?: Peer | undefined
}
