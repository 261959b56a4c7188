import { Context, type Effect } from "effect"

export class Screen extends Context.Service<Screen, { readonly show: (text: string) => Effect.Effect<void> }>()(
  "test/Screen"
) {}
export class Audit extends Context.Service<Audit, { readonly allows: (text: string) => boolean }>()("test/Audit") {}
export class Files extends Context.Service<Files, { readonly uri: string }>()("test/Files") {}

type Same<A, B> = 0 extends 1 & B ? false : [A, B] extends [B, A] ? true : false

/** `needs<R>()(effect, true)` compiles only if the effect requires exactly `R`. */
export const needs =
  <Expected>() =>
  <A, E, R>(_effect: Effect.Effect<A, E, R>, _proof: NoInfer<Same<Expected, R>>): void => {}
