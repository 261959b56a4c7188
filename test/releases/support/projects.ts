/** A project is a user's folder, with one version of the package in its `node_modules`. `install.ts` makes them. */
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { RELEASES } from "../releases.ts"

export interface Project {
  /** `"today"`, or the start of a release's commit. */
  readonly name: string
  readonly folder: string
}

export interface Release extends Project {
  readonly commit: string
  /** The repository as it was at that commit. */
  readonly source: string
}

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url))
export const CACHE = join(ROOT, ".cache/releases")

export const today: Project = { name: "today", folder: join(CACHE, "today") }

export const releases: ReadonlyArray<Release> = RELEASES.map((commit) => {
  const name = commit.slice(0, 7)
  return { name, commit, folder: join(CACHE, name), source: join(CACHE, `${name}-source`) }
})

/** A release and today's package, in both orders. */
export const bothWays = <A>(release: A, current: A): ReadonlyArray<readonly [A, A]> => [
  [release, current],
  [current, release]
]

/** The path of a development tool. */
export const tool = (name: string): string => join(ROOT, "node_modules/.bin", name)
