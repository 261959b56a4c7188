/** What the Promise pool and host share: a scope, a way to run effects in it, and the options `store` and `logger`. */
import {
  Cause,
  Context,
  Effect,
  Exit,
  type Fiber,
  Layer,
  Logger,
  type LogLevel,
  References,
  Scope,
  Stream
} from "effect"
import * as Opt from "../../core/internal/options.ts"
import { layerFromUrl } from "./storeUrl.ts"

/** One log line, as the `logger` option is given it. */
export interface LogEntry {
  readonly level: LogLevel.LogLevel
  readonly message: string
  /** What the line is about, such as the `record` of an orphan. */
  readonly annotations?: Readonly<Record<string, unknown>>
  readonly cause?: unknown
}

export interface RuntimeOptions {
  /** A `sqlite:`, `postgres://` or `redis://` URL. Default: memory. */
  readonly store?: string | undefined
  /** Gets every log line. Default: the console. */
  readonly logger?: ((entry: LogEntry) => void) | undefined
}

export interface Lifetime extends AsyncDisposable {
  /** Drains and releases everything. Calling it again waits for the same shutdown. */
  readonly shutdown: () => Promise<void>
}

/** @internal */
export interface Runtime {
  /** Rejects with the typed failure itself, or with the signal's reason. */
  readonly run: <A, E>(effect: Effect.Effect<A, E>, signal?: AbortSignal) => Promise<A>
  readonly fork: <A>(effect: Effect.Effect<A>) => Fiber.Fiber<A>
  readonly iterate: <A, E>(stream: Stream.Stream<A, E>) => AsyncIterable<A>
  readonly lifetime: Lifetime
}

const toLogger = (log: (entry: LogEntry) => void): Logger.Logger<unknown, void> =>
  Logger.make(({ logLevel, message, cause, fiber }) => {
    const annotations = fiber.getRef(References.CurrentLogAnnotations)
    const entry = {
      level: logLevel,
      message: [message].flat().join(" "),
      ...(Object.keys(annotations).length > 0 && { annotations }),
      ...(cause.reasons.length > 0 && { cause: Cause.squash(cause) })
    }
    try {
      log(entry)
    } catch {
      // A logger that throws must not end the fiber that logged, and there is nowhere left to report it.
    }
  })

/** @internal */
export const makeRun = (context: Context.Context<never>): Runtime["run"] => {
  const runExit = Effect.runPromiseExitWith(context)
  return async (effect, signal) => {
    signal?.throwIfAborted()
    const exit = await runExit(effect, { signal })
    if (Exit.isSuccess(exit)) return exit.value
    throw signal?.aborted && Cause.hasInterrupts(exit.cause) ? signal.reason : Cause.squash(exit.cause)
  }
}

const fields = { store: Opt.optional(Opt.text), logger: Opt.optional(Opt.callback<(entry: LogEntry) => void>()) }

/** Builds a service in a scope of its own. If that fails, whatever was acquired is released. @internal */
export const start = async <A, E>(
  subject: string,
  options: RuntimeOptions,
  make: Effect.Effect<A, E, Scope.Scope>
): Promise<readonly [service: A, runtime: Runtime]> => {
  const scope = Scope.makeUnsafe()
  const close = Effect.suspend(() => Scope.close(scope, Exit.void))
  const build = Effect.gen(function* () {
    const { store, logger } = yield* Opt.read(subject, fields, { store: options?.store, logger: options?.logger })
    const logging = logger ? Logger.layer([toLogger(logger)]) : Layer.empty
    const context = yield* Layer.build(store ? Layer.provideMerge(layerFromUrl(store), logging) : logging)
    return { context, service: yield* Effect.provideContext(make, context) }
  })
  const buildOrRelease = Effect.onError(Scope.provide(build, scope), () => close)
  const { context, service } = await makeRun(Context.empty())(buildOrRelease)
  const run = makeRun(context)
  let stopping: Promise<void> | undefined
  const shutdown = (): Promise<void> => {
    stopping ??= run(close)
    return stopping
  }
  const iterate: Runtime["iterate"] = (stream) => Stream.toAsyncIterableWith(stream, context)
  const lifetime = { shutdown, [Symbol.asyncDispose]: shutdown }
  return [service, { run, fork: Effect.runForkWith(context), iterate, lifetime }]
}
