/** The flags of `mcp-sessions proxy`, and the settings that they mean. */
import { Effect } from "effect"
import { type Command, Flag } from "effect/cli"
import { readHeaders } from "../../../protocol/headers.ts"
import type { ProxySettings } from "../../../proxy/settings.ts"
import { isLoopback } from "../../../server/internal/http/httpServer.ts"
import { type UsageError, usage } from "../failures.ts"
import { address, count, duration, optional, repeated, toggle } from "../flags.ts"
import { readServerSettings, targetFlags } from "../target.ts"

export const proxyFlags = {
  listen: optional(address("listen"), "[HOST:]PORT", "Serve HTTP at /mcp, and not stdio. Port 0 picks a free one"),
  admin: optional(address("admin"), "[HOST:]PORT", "Serve a status page, /status and /metrics"),
  ...targetFlags,
  idempotent: repeated("idempotent", "TOOL", "Tools that may be called again when their outcome is unknown"),
  forwardHeader: repeated("forward-header", "NAME", "A client's header to pass on. No other is"),
  mode: optional(
    Flag.Literals("mode", ["session", "shared"]),
    "session|shared",
    "A session with the server for each client, or one for all (default: session)"
  ),
  onLost: optional(
    Flag.Literals("on-lost", ["replace", "fail"]),
    "replace|fail",
    "With fail, the first call after a loss gets an error (default: replace)"
  ),
  maxSessions: optional(count("max-sessions"), "N", "Sessions with the server (default: 1000, or 32 for a command)"),
  idle: optional(duration("idle"), "DURATION", "End a session with the server after this long unused (default: 15m)"),
  evictAfter: optional(
    duration("evict-after", 0),
    "DURATION",
    "When full, a session this idle gives way (default: 1m)"
  ),
  store: optional(Flag.String("store"), "URL", "Keep sessions in sqlite:FILE, postgres://… or redis://…"),
  replay: toggle("replay", "Keep what each call has sent, so that a cut stream can be resumed"),
  anonymous: toggle("anonymous", "Listen beyond loopback without MCP_SESSIONS_TOKEN"),
  allowHost: repeated("allow-host", "NAME", "A name allowed in Host (default: loopback's, or any beyond it)"),
  allowOrigin: repeated("allow-origin", "ORIGIN", "A web page's origin that may call")
}

export type ProxyFlags = Command.Command.Config.Infer<typeof proxyFlags>

/** These describe one hop, so the proxy sets its own. */
const OF_ONE_HOP = /^(mcp-.*|accept(-encoding)?|content-.*|host|te|trailer|proxy-.*)$/

const readForwarded = Effect.fnUntraced(function* (given: ReadonlyArray<string>, token: string | undefined) {
  const names = [...new Set(given.map((name) => name.toLowerCase()))]
  if (names.some((name) => OF_ONE_HOP.test(name) || readHeaders({ [name]: "" })._tag === "Failure")) {
    return yield* usage("--forward-header must be a header's name, such as X-Tenant, and not one that the proxy sets.")
  }
  if (token === undefined || !names.includes("authorization")) return names
  yield* Effect.logWarning("Authorization is not forwarded, since it carries MCP_SESSIONS_TOKEN.")
  return names.filter((name) => name !== "authorization")
})

export const readProxySettings = Effect.fnUntraced(function* (
  flags: ProxyFlags
): Effect.fn.Return<ProxySettings, UsageError> {
  const token = process.env.MCP_SESSIONS_TOKEN?.trim() || undefined
  for (const name of ["listen", "admin"] as const) {
    const host = flags[name]?.host
    if (host === undefined || isLoopback(host) || token !== undefined || flags.anonymous) continue
    return yield* usage(`--${name} ${host} is open to other machines. Set MCP_SESSIONS_TOKEN, or give --anonymous.`)
  }
  if (flags.admin?.port && flags.admin.port === flags.listen?.port && flags.admin.host === flags.listen.host) {
    return yield* usage("--listen and --admin have the same port. Give each its own.")
  }
  if (flags.replay && !flags.listen)
    yield* Effect.logWarning("--replay has no effect without --listen: a pipe cannot be resumed.")
  if (flags.mode === "shared" && !flags.listen)
    yield* Effect.logWarning("--mode has no effect without --listen: stdio has only one client.")
  if (flags.forwardHeader.length > 0 && !flags.listen)
    yield* Effect.logWarning("--forward-header has no effect without --listen: a client on stdio sends no headers.")
  const { listen, allowHost, allowOrigin, maxSessions, idle, evictAfter = 60_000, onLost = "replace" } = flags
  return {
    ...(yield* readServerSettings(flags, flags.idempotent)),
    front: listen ? "http" : "stdio",
    // One client has nobody to share with.
    mode: (listen && flags.mode) || "session",
    onLost,
    replay: flags.replay,
    maxSessions,
    idle,
    evictAfter,
    token,
    forwardHeaders: listen ? yield* readForwarded(flags.forwardHeader, token) : [],
    allowedHosts: allowHost.length > 0 ? allowHost : undefined,
    allowedOrigins: allowOrigin.length > 0 ? allowOrigin : undefined
  }
})
