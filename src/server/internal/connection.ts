import { Cause, Effect, Exit, type Scope } from "effect"
import type { Connection, HostedServer } from "../Connection.ts"
import type { HostError } from "../HostError.ts"
import { Calls } from "./calls.ts"
import { fail, hostError } from "./failures.ts"
import type { Resident } from "./resident.ts"
import type { Residents } from "./residents.ts"
import { closeWithin, settle } from "./settle.ts"
import type { Ledger } from "./state/ledger.ts"

/** What every connection of a host shares. */
export interface Home {
  readonly ledger: Ledger
  /** The conversations that clients name by id. */
  readonly named: Residents<void>
}

/** The `Connection` that factories get. `AgentServer` uses the rest. */
export class HostConnection implements Connection {
  readonly principal: string | undefined
  readonly home: Home
  readonly resident: Resident
  readonly calls: Calls

  constructor(home: Home, resident: Resident) {
    this.home = home
    this.resident = resident
    this.principal = resident.tenant.principal
    this.calls = new Calls(home.ledger, resident.tenant.kind === "transport" ? undefined : "http")
    resident.onClose = (reason) => this.calls.cutOff(reason)
  }

  readonly withConversation: Connection["withConversation"] = (run) =>
    this.run(
      this.resident.use({ run: (conversation, signal) => settle(() => run({ ...conversation, signal }), signal) })
    )

  /** Runs a handler's effect in one of the host's fibers. */
  run<A>(effect: Effect.Effect<A, unknown>): Promise<A> {
    return new Promise((resolve, reject) => {
      this.home.ledger.supervisor.fork("session", effect).addObserver((exit) => {
        if (Exit.isSuccess(exit)) resolve(exit.value)
        else reject(Cause.hasInterruptsOnly(exit.cause) ? hostError("cancelled") : Cause.squash(exit.cause))
      })
    })
  }

  /** A server from the user's factory. It is closed with the scope. */
  get server(): Effect.Effect<HostedServer, HostError, Scope.Scope> {
    const { settings } = this.home.ledger
    return Effect.tap(this.guard(settle(() => settings.server(this))), (server) =>
      Effect.addFinalizer(() => closeWithin(server, settings.drainTimeout))
    )
  }

  /** Logs a fault in the user's server, and tells the client no more than that there was one. */
  guard<A>(effect: Effect.Effect<A, unknown>): Effect.Effect<A, HostError> {
    const message = `${this.home.ledger.settings.name}: the server factory failed, or its server could not connect. It must return a new McpServer each time.`
    return Effect.catchCause(effect, (cause) => Effect.andThen(Effect.logError(message, cause), fail("server")))
  }
}
