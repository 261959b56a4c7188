/** The tools, resources and prompts of a server. Every host loads this file, so it must not import `effect/ai`. */
import type { Effect } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import type { ServerDescription } from "../backend/answers.ts"
import type { TaskOptions } from "../tasks/options.ts"
import type { ServedPrompt } from "./prompts.ts"
import type { ServedResource, ServedTemplate } from "./resources.ts"
import type { ServedTool } from "./tool.ts"

export interface Catalog extends ServerDescription {
  readonly multiTurn: boolean
  readonly task: TaskOptions | undefined
  readonly tools: ReadonlyMap<string, ServedTool>
  /** By URI. */
  readonly resources: ReadonlyMap<string, ServedResource>
  /** By URI template, in the order in which they are tried. */
  readonly templates: ReadonlyMap<string, ServedTemplate>
  readonly prompts: ReadonlyMap<string, ServedPrompt>
}

/** For each server that `ToolkitServer.make` gave: how to read its catalog, with the handlers in context. */
export const catalogs = new WeakMap<object, Effect.Effect<Catalog, InvalidConfig>>()
