/** `mcp-sessions proxy TARGET` */

import { Context, Effect, Latch, Layer, Scope } from "effect"
import { Command } from "effect/cli"
import { layerFromUrl } from "../../../adapters/promise/storeUrl.ts"
import type { InvalidConfig, StoreError } from "../../../core/Errors.ts"
import { Supervisor } from "../../../core/internal/supervisor.ts"
import { MAX_MESSAGE_BYTES, makeProxy, type Proxy as RunningProxy } from "../../../proxy/proxy.ts"
import type { ProxySettings } from "../../../proxy/settings.ts"
import { stdioWire } from "../../../proxy/stdio.ts"
import { type CommandError, failure, type UsageError, usage } from "../failures.ts"
import type { Address } from "../flags.ts"
import { keepHeapSmall } from "../heap.ts"
import { installCommand } from "../installation.ts"
import { configReload, warnOfSkipped } from "../reload.ts"
import { onSignals, STOP_SIGNALS } from "../signals.ts"
import { readConfig } from "../target.ts"
import { onHangUp } from "../terminal.ts"
import { type ProxyFlags, proxyFlags, readProxySettings } from "./proxyFlags.ts"

const FLAGS: Readonly<Record<string, string>> = {
  allowedHosts: "--allow-host",
  allowedOrigins: "--allow-origin",
  store: "--store"
}

/** The library names its option, and the user has written a flag. */
const asFlag = ({ option, reason, message }: InvalidConfig): UsageError => {
  const rest = message.replace(/^Session\w+: /, "")
  if (option === "store" && reason === "missing") return usage(rest.replace("npm install", installCommand))
  const flag = FLAGS[option]
  return usage(flag ? rest.replace(`option "${option}"`, flag).replace("an array whose entries look", "written") : rest)
}

/** The store is opened on stdio too, so that a wrong one is noticed. */
const openStore = Effect.fnUntraced(function* ({
  store,
  listen
}: ProxyFlags): Effect.fn.Return<Context.Context<never>, InvalidConfig | StoreError, Scope.Scope> {
  if (store === undefined) return Context.empty()
  const services = yield* Layer.build(layerFromUrl(store))
  if (listen) return services
  yield* Effect.logWarning("--store has no effect without --listen: a session on stdio ends with its process.")
  return Context.empty()
})

const serveStatus = Effect.fnUntraced(function* (
  admin: Address,
  settings: ProxySettings,
  status: RunningProxy["status"]
) {
  const { serveAdmin } = yield* Effect.promise(() => import("../admin/adminServer.ts"))
  return yield* serveAdmin({ ...admin, token: settings.token, allowedHosts: settings.allowedHosts, status })
})

const cannotListen = ({ message }: { readonly message: string }): CommandError =>
  failure(
    message
      .replace(/^proxy: c/, "C")
      .replace("(EADDRINUSE)", "(EADDRINUSE: the port is taken)")
      .replace(/\.$/, " with --listen.")
  )

const run = Effect.fnUntraced(function* (flags: ProxyFlags) {
  const { listen, admin, config } = flags
  const settings = yield* readProxySettings(flags)
  // What is in this scope outlasts the proxy: the page shows the drain, and a second signal leaves no child behind.
  const outer = yield* Scope.fork(yield* Effect.scope)
  const stopped = Latch.makeUnsafe()
  const stop = (): boolean => stopped.openUnsafe()
  const supervisor = yield* Supervisor.make("proxy")
  const stopAndSaySo = (): void => {
    if (!stopped.isOpen()) supervisor.fork("log", Effect.logInfo("Stopping. Calls in flight have up to 5 s to finish."))
    stop()
  }
  yield* Scope.provide(onSignals(STOP_SIGNALS, stopAndSaySo), outer)
  // On Windows, SIGHUP means only that the console has been closed.
  const reloads = config && process.platform !== "win32"
  yield* Scope.provide(reloads ? onHangUp(stopAndSaySo) : onSignals(["SIGHUP"], stopAndSaySo), outer)

  const proxy = yield* Effect.provideContext(makeProxy(settings), yield* openStore(flags))
  if (reloads) {
    // A supervisor of its own, so that a reload under way is interrupted before the proxy drains.
    const reloading = yield* Supervisor.make("proxy")
    const reload = configReload(proxy, settings.target, readConfig(config, listen))
    yield* Scope.provide(
      onSignals(["SIGHUP"], () => reloading.fork("reload", reload)),
      outer
    )
  }
  const page = admin && (yield* Scope.provide(serveStatus(admin, settings, proxy.status), outer))
  const served = listen && (yield* Effect.mapError(proxy.listen(listen), cannotListen))
  yield* warnOfSkipped(settings.target)
  if (served) yield* keepHeapSmall
  if (served) yield* Effect.logInfo(`Serving MCP at ${served.url}`)
  else yield* proxy.connect(stdioWire(process.stdin, process.stdout, MAX_MESSAGE_BYTES, stop))
  if (!served && process.stdin.isTTY) yield* Effect.logInfo("Serving MCP on stdio. To serve HTTP, give --listen PORT.")
  if (page) yield* Effect.logInfo(`The status page is at ${page.url}`)
  yield* stopped.await
})

export const proxy = Command.make("proxy", proxyFlags, (flags) =>
  Effect.catchTag(Effect.scoped(run(flags)), "InvalidConfig", (error) => Effect.fail(asFlag(error)))
).pipe(
  Command.withShortDescription("Serve a server, or many, with sessions that heal"),
  Command.withDescription(
    "Serves TARGET on stdio, or with --listen over HTTP. A client's session outlives the server's: after a restart or a crash, its next call gets a fresh one."
  ),
  Command.withExamples([
    {
      command: "mcp-sessions proxy http://127.0.0.1:8000/mcp --listen 8931",
      description: "Clients then call http://127.0.0.1:8931/mcp"
    },
    {
      command: "mcp-sessions proxy --listen 8931 --admin 8932 -- python stdio_server.py",
      description: "A process for each client, and a status page"
    },
    {
      command: `mcp-sessions proxy https://example.com/mcp --header 'Authorization: Bearer \${API_KEY}'`,
      description: "On stdio, for a desktop client"
    },
    { command: "mcp-sessions proxy --config mcp.json --listen 8931", description: "All servers of a file, as one" }
  ])
)
