/** Turns the text of a config into data, by its format. Each parser is imported when it is first needed. */
import { extname } from "node:path"
import { Effect } from "effect"
import { withHint } from "./hints.ts"
import { parseJsonc } from "./json.ts"
import type { Problem } from "./problem.ts"
import { parseToml } from "./toml.ts"
import { parseYaml } from "./yaml.ts"

const parsers = { json: parseJsonc, toml: parseToml, yaml: parseYaml }

type Format = keyof typeof parsers

export const formatOf = (path: string): Format => {
  const extension = extname(path).toLowerCase()
  if (extension === ".toml") return "toml"
  return extension === ".yaml" || extension === ".yml" ? "yaml" : "json"
}

/** Gives `undefined` for a text that has only blanks and comments. */
export const parseText = (format: Format, text: string): Effect.Effect<unknown, Problem> =>
  Effect.mapError(parsers[format](text), (error) => withHint(text, error))
