import type { Home } from "../connection.ts"
import type { Residents } from "../residents.ts"
import type { Exchange } from "./exchange.ts"
import type { Replies } from "./reply.ts"
import type { HttpTransport } from "./transport.ts"

/** What the HTTP side of a host shares. */
export interface Site extends Home {
  /** Every connection. Those of a session have a transport. */
  readonly residents: Residents<HttpTransport | undefined>
  readonly replies: Replies
}

/** A request that has passed the guard. */
export interface Visit {
  readonly exchange: Exchange
  readonly principal: string | undefined
}
