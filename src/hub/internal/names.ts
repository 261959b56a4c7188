/** How a server's names and URIs appear in the merged session, and the way back. Pure, and the same in every process. */
import { digestOf, modelName } from "../../protocol/modelName.ts"

/** What stands for a server in merged names, and in merged URIs. */
export interface Names {
  readonly name: string
  readonly prefix: string
  readonly scheme: string
}

/** A longer prefix would lose its `__` when `modelName` shortens a name. */
const MAX_PREFIX = 53
/** How much of a server's name is kept when it is rewritten. */
const KEPT = 23

const SCHEME = /^[a-z][a-z\d+.-]*:/i
const UI = "ui://"

const prefixOf = (name: string): string =>
  name.length <= MAX_PREFIX && /^[\w-]+$/.test(name) && !/__|_$/.test(name)
    ? name
    : `${name.slice(0, KEPT)}_${digestOf(name)}`.replace(/[^a-z\d-]+/gi, "_")

/** `+` may be part of a scheme, but it is where a merged URI is split. */
const schemeOf = (name: string): string =>
  /^[a-z][a-z\d.-]*$/i.test(name)
    ? name
    : `${name.slice(0, KEPT).toLowerCase()}-${digestOf(name)}`.replace(/[^a-z\d.]+/g, "-").replace(/^(?![a-z])/, "s")

export const namesOf = (name: string): Names => ({ name, prefix: prefixOf(name), scheme: schemeOf(name) })

/** For a task's id, which no model is shown. */
export const joinName = ({ prefix }: Names, own: string): string => `${prefix}__${own}`

export const mergedName = (names: Names, own: string): string => modelName(joinName(names, own))

export const splitName = (merged: string): readonly [prefix: string, rest: string] | undefined => {
  const at = merged.indexOf("__")
  return at < 0 ? undefined : [merged.slice(0, at), merged.slice(at + 2)]
}

/** Whether `modelName` may have made it, so that only the server's list can say what it stands for. */
export const mayBeRewritten = (merged: string): boolean => /_[\da-f]{8}$/.test(merged)

/** A URI that has no scheme gets a `:`, so that the result is a URL all the same. Hosts of apps look for `ui://`. */
export const mergedUri = ({ scheme }: Names, own: string): string =>
  own.startsWith(UI) ? `${UI}${scheme}+${own.slice(UI.length)}` : `${scheme}+${SCHEME.test(own) ? "" : ":"}${own}`

export const splitUri = (merged: string): readonly [scheme: string, own: string] | undefined => {
  const at = merged.indexOf("+")
  if (at < 0) return undefined
  const rest = merged.slice(at + 1)
  if (merged.startsWith(UI)) return [merged.slice(UI.length, at), UI + rest]
  return [merged.slice(0, at), rest.startsWith(":") ? rest.slice(1) : rest]
}
