import { Effect } from "effect"
import type { InvalidConfig } from "../core/Errors.ts"
import type { SessionError } from "../transport/Failures.ts"
import { LISTS } from "./clients/client.ts"
import type { Target } from "./settings.ts"
import type { Upstream } from "./upstream.ts"

/** Takes a config file's new servers. The hub checks all of them before it changes any. */
export const makeReload =
  (upstream: Upstream, announce: (lists: ReadonlyArray<string>) => void) =>
  (target: Target): Effect.Effect<void, InvalidConfig | SessionError> =>
    Effect.map(upstream.hub.reload({ servers: target.servers }), () => {
      const { monitor } = upstream
      const names = Object.keys(target.servers)
      upstream.target = target
      monitor.keepOnly(names)
      monitor.note("reloaded", undefined, `The config file was read again. Its servers: ${names.length}.`)
      announce(LISTS)
    })
