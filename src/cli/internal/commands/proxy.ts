/** `mcp-sessions proxy TARGET` */
import { Context, Effect, FiberSet, Latch, Layer, Scope, Semaphore } from "effect"
import { Command } from "effect/cli"
import { layerFromUrl } from "../../../adapters/promise/storeUrl.ts"
import type { InvalidConfig, StoreError } from "../../../core/Errors.ts"
import { MAX_MESSAGE_BYTES, makeProxy, type Proxy as RunningProxy } from "../../../proxy/proxy.ts"
import type { ProxySettings, Target } from "../../../proxy/settings.ts"
import { stdioWire } from "../../../proxy/stdio.ts"
import { type CommandError, failure, type UsageError, usage } from "../failures.ts"
import type { Address } from "../flags.ts"
import { keepHeapSmall } from "../heap.ts"
import { onSignals } from "../signals.ts"
import { readConfig } from "../target.ts"
import { type ProxyFlags, proxyFlags, readProxySettings } from "./proxyFlags.ts"

const FLAGS: Readonly<Record<string, string>> = {
  allowedHosts: "--allow-host",
  allowedOrigins: "--allow-origin",
  store: "--store"
}

/** The library names its option, and the user has written a flag. */
const asFlag = ({ option, message }: InvalidConfig): UsageError => {
  const rest = message.replace(/^Session\w+: /, "")
  const flag = FLAGS[option]
  return usage(flag ? rest.replace(`option "${option}"`, flag).replace("an array whose entries look", "written") : rest)
}

const warnOfSkipped = ({ skipped }: Target): Effect.Effect<void> =>
  Effect.forEach(skipped, ({ name, reason }) => Effect.logWarning(`${JSON.stringify(name)} is skipped: ${reason}.`), {
    discard: true
  })

const reload = (proxy: RunningProxy, file: string): Effect.Effect<void> =>
  readConfig(file).pipe(
    Effect.tap(proxy.reload),
    Effect.tap(warnOfSkipped),
    Effect.matchEffect({
      onSuccess: () => Effect.logInfo("The config file was read again."),
      onFailure: ({ message }) => Effect.logError(`${message} The servers stay as they were.`)
    })
  )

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
  yield* Scope.provide(onSignals(["SIGTERM", "SIGINT", ...(config ? [] : ["SIGHUP" as const])], stop), outer)

  const proxy = yield* Effect.provideContext(makeProxy(settings), yield* openStore(flags))
  if (config) {
    const [fork, inTurn] = [yield* FiberSet.makeRuntime(), Semaphore.makeUnsafe(1)]
    yield* Scope.provide(
      onSignals(["SIGHUP"], () => fork(inTurn.withPermit(reload(proxy, config)))),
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
      command: "mcp-sessions proxy --listen 8931 --admin 8932 -- python server.py",
      description: "A process for each client, and a status page"
    },
    {
      command: `mcp-sessions proxy https://example.com/mcp --header 'Authorization: Bearer \${API_KEY}'`,
      description: "On stdio, for a desktop client"
    },
    { command: "mcp-sessions proxy --config mcp.json --listen 8931", description: "All servers of a file, as one" }
  ])
)
