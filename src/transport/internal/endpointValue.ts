import { Equal, Hash, Option, Result } from "effect"
import type * as Opt from "../../core/internal/options.ts"
import type { Connector } from "./channel.ts"
import type { CheckedConnector } from "./connectors.ts"

/** What an `Endpoint` is at run time. Its connector is in a private field, so printing it shows no secret. */
export class EndpointValue implements Equal.Equal {
  /** Reads a pool's `endpoint` option. */
  static readonly field: Opt.Field<CheckedConnector> = {
    expected: "made by Endpoint.http, Endpoint.sse or Endpoint.stdio",
    read: (input) => (input instanceof EndpointValue ? Option.some(input.#connector) : Option.none())
  }

  readonly transport: Connector["kind"]
  /** The host or the command, as in a pool's messages. */
  readonly name: string | undefined
  readonly #connector: CheckedConnector
  /** Absent if its options were refused. It then equals only itself. */
  readonly #content: Connector["content"] | undefined

  constructor(transport: Connector["kind"], connector: CheckedConnector) {
    this.transport = transport
    this.name = Result.getOrUndefined(connector)?.name
    this.#connector = connector
    this.#content = Result.getOrUndefined(connector)?.content
  }

  [Equal.symbol](that: Equal.Equal): boolean {
    return that instanceof EndpointValue && (this.#content?.every((part, at) => part === that.#content?.[at]) ?? false)
  }

  [Hash.symbol](): number {
    return Hash.string(this.#content?.[0] ?? "")
  }
}
