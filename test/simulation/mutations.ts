/**
 * Shows that the simulation has teeth: `npx tsx test/simulation/mutations.ts [part of a safeguard's name…]`.
 *
 * In a temporary bundle of the source it removes one safeguard at a time, and looks for a seed that breaks the invariant
 * which that safeguard keeps. A crash does not count, and neither does a seed that fails with every safeguard in place.
 * The bundles run in this process and share the dependencies, which take longer to load than most searches take.
 */
import { mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath, pathToFileURL } from "node:url"
import { build, type Plugin } from "esbuild"
import { MUTATIONS, type Mutation, type Profile } from "./profiles.ts"

type Simulate = (seed: number) => Promise<{ violations: ReadonlyArray<{ invariant: string; detail: string }> }>

const SEEDS = Array.from({ length: 100_000 }, (_, index) => index + 1)

const PROFILES: Record<Profile, { readonly file: string; readonly maxRuns: number }> = {
  large: { file: "simulate.ts", maxRuns: 200 },
  small: { file: "replay/simulate.ts", maxRuns: 600 },
  hoard: { file: "replay/hoard.ts", maxRuns: 2 }
}

const asked = process.argv.slice(2)
const chosen = MUTATIONS.filter(({ name }) => asked.length === 0 || asked.some((part) => name.includes(part)))
if (chosen.length === 0) throw new Error("No safeguard has such a name. They are listed in safeguards.ts.")

const root = fileURLToPath(new URL("../..", import.meta.url))
const scratch = mkdtempSync(join(tmpdir(), "mcp-sessions-mutations-"))
let bundles = 0

const fail = (message: string): void => {
  console.error(`FAILED ${message}`)
  process.exitCode = 1
}

const pathOf = ({ file }: Mutation): string => join(root, "src", file)

const partsAround = (safeguard: Mutation): Array<string> =>
  readFileSync(pathOf(safeguard), "utf8").split(safeguard.text)

const matches = (safeguard: Mutation): boolean => {
  const { name, file, text } = safeguard
  const count = partsAround(safeguard).length - 1
  if (count !== 1) fail(`${name}: src/${file} has \`${text}\` ${count} times, not once. Update safeguards.ts.`)
  return count === 1
}

const without = (safeguard: Mutation): Plugin => ({
  name: "without a safeguard",
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.ts$/ }, ({ path }) =>
      path === pathOf(safeguard)
        ? { contents: partsAround(safeguard).join(safeguard.without), loader: "ts" }
        : undefined
    )
})

const load = async (profile: Profile, plugins: Array<Plugin> = []): Promise<Simulate> => {
  const outfile = join(scratch, `${++bundles}.mjs`)
  const entryPoints = [join(root, "test/simulation", PROFILES[profile].file)]
  const options = { bundle: true, packages: "external", platform: "node", format: "esm", logLevel: "error" } as const
  await build({ ...options, entryPoints, outfile, plugins })
  return (await import(pathToFileURL(outfile).href)).simulate
}

/** Runs seeds until one breaks this invariant, or any. */
const search = async (simulate: Simulate, seeds: Iterable<number>, invariant?: string) => {
  for (const seed of seeds) {
    const { violations } = await simulate(seed)
    const found = violations.find((violation) => violation.invariant === (invariant ?? violation.invariant))
    if (found) return { seed, ...found }
  }
  return undefined
}

const seedsFor = ({ profile, suits, firstSeed }: Mutation): Array<number> => {
  const seeds = firstSeed === undefined ? [] : [firstSeed]
  for (const seed of SEEDS) if (suits(seed) && seeds.push(seed) === PROFILES[profile].maxRuns) break
  return seeds
}

const removeEach = async (): Promise<void> => {
  const seeds = { large: new Set<number>(), small: new Set<number>(), hoard: new Set<number>() }
  for (const safeguard of chosen) {
    const { name, profile, breaks } = safeguard
    const found = await search(await load(profile, [without(safeguard)]), seedsFor(safeguard), breaks)
    if (found) {
      seeds[profile].add(found.seed)
      console.log(`caught ${name}\n  seed ${found.seed} broke "${found.invariant}": ${found.detail}`)
    } else fail(`${name}: without it, none of ${PROFILES[profile].maxRuns} seeds broke "${breaks}".`)
  }
  for (const profile of new Set(chosen.map(({ profile }) => profile))) {
    const control = await search(await load(profile), seeds[profile])
    if (control)
      fail(`with every safeguard in place, seed ${control.seed} breaks "${control.invariant}": ${control.detail}`)
  }
  if (!process.exitCode) console.log(`All ${chosen.length} were caught, by seeds that pass on the unchanged source.`)
}

try {
  symlinkSync(join(root, "node_modules"), join(scratch, "node_modules"), "junction")
  if (MUTATIONS.map(matches).every(Boolean)) await removeEach()
} finally {
  rmSync(scratch, { recursive: true, force: true })
}
