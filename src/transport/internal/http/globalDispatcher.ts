/**
 * The dispatcher that every copy of undici in the process shares, Node's `fetch` among them. The first copy to load
 * installs its own. Ours must not be that one: on Node 20, `fetch` would then refuse a request with a `content-length`.
 */
import { Predicate } from "effect"
import type { Dispatcher } from "undici"

const KEY = Symbol.for("undici.globalDispatcher.1")

const peek = (): Dispatcher | undefined => Reflect.get(globalThis, KEY)

/** Loads Node's own copy of undici, if no dispatcher is installed yet. */
export const globalDispatcher = (): Dispatcher => {
  if (!peek()) new Headers()
  return peek() as Dispatcher
}

/** undici keeps an agent's settings under symbols of its own, which differ from one copy of it to the next. */
const hidden = (agent: object, name: string): unknown => {
  const key = Object.getOwnPropertySymbols(agent).find(({ description }) => description === name)
  return key && Reflect.get(agent, key)
}

/** Whether this is undici's default `Agent`. In any doubt it gives false, so that a user's settings are never bypassed. */
const isUnconfigured = (agent: Dispatcher): boolean => {
  const [options, factory] = [hidden(agent, "options"), hidden(agent, "factory")]
  return (
    agent.constructor.name === "Agent" &&
    agent.eventNames().length === 0 &&
    Predicate.isFunction(factory) &&
    factory.name === "defaultFactory" &&
    Predicate.isObject(options) &&
    Object.values(options).every((value) => value === undefined || value === Infinity)
  )
}

/** The first dispatcher that was seen. Any later one is the program's choice. */
let first: { readonly dispatcher: Dispatcher; readonly isDefault: boolean } | undefined

/** Whether the program has set a global dispatcher, or changed the default one, as interceptors and tracing tools do. */
export const isGlobalDispatcherChosen = (): boolean => {
  const dispatcher = peek()
  if (!dispatcher) return false
  first ??= { dispatcher, isDefault: isUnconfigured(dispatcher) }
  const isPatched = dispatcher.dispatch !== Object.getPrototypeOf(dispatcher).dispatch
  return dispatcher !== first.dispatcher || !first.isDefault || isPatched
}
