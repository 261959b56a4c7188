/**
 * Shows that the simulation has teeth: `npx tsx test/simulation/mutations.ts [part of a safeguard's name…]`.
 *
 * In a temporary copy of the source it removes one safeguard at a time, and looks for a seed that breaks the invariant
 * which that safeguard keeps. A crash does not count, and neither does a seed that fails with every safeguard in place.
 */
import { execFileSync } from "node:child_process"
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { MUTATIONS, type Mutation, type Profile } from "./profiles.ts"
import type { Finding, Search } from "./search.ts"

const SEEDS = Array.from({ length: 100_000 }, (_, index) => index + 1)
const MAX_RUNS: Record<Profile, number> = { large: 200, small: 600, hoard: 2 }
const SEARCH_TIMEOUT = 15 * 60_000

const asked = process.argv.slice(2)
const chosen = MUTATIONS.filter(({ name }) => asked.length === 0 || asked.some((part) => name.includes(part)))
if (chosen.length === 0) throw new Error("No safeguard has such a name. They are listed in safeguards.ts.")

const root = fileURLToPath(new URL("../..", import.meta.url))
const copy = mkdtempSync(join(tmpdir(), "mcp-sessions-mutations-"))

const fail = (message: string): void => {
  console.error(`FAILED ${message}`)
  process.exitCode = 1
}

const search = (query: Search): Finding => {
  const command = ["--import", "tsx", "test/simulation/search.ts", JSON.stringify(query)]
  return JSON.parse(execFileSync(process.execPath, command, { cwd: copy, encoding: "utf8", timeout: SEARCH_TIMEOUT }))
}

const pathOf = ({ file }: Mutation): string => join(copy, "src", file)

const matches = (safeguard: Mutation): boolean => {
  const { name, file, text } = safeguard
  const count = readFileSync(pathOf(safeguard), "utf8").split(text).length - 1
  if (count !== 1) fail(`${name}: src/${file} has \`${text}\` ${count} times, not once. Update safeguards.ts.`)
  return count === 1
}

const seedsFor = ({ profile, suits, firstSeed }: Mutation): Array<number> => {
  const seeds = firstSeed === undefined ? [] : [firstSeed]
  for (const seed of SEEDS) if (suits(seed) && seeds.push(seed) === MAX_RUNS[profile]) break
  return seeds
}

const searchWithout = (safeguard: Mutation): Finding => {
  const source = readFileSync(pathOf(safeguard), "utf8")
  writeFileSync(pathOf(safeguard), source.split(safeguard.text).join(safeguard.without))
  try {
    return search({ profile: safeguard.profile, seeds: seedsFor(safeguard), invariant: safeguard.breaks })
  } finally {
    writeFileSync(pathOf(safeguard), source)
  }
}

const removeEach = (): void => {
  const seeds = { large: new Set<number>(), small: new Set<number>(), hoard: new Set<number>() }
  for (const safeguard of chosen) {
    const found = searchWithout(safeguard)
    if (found) {
      seeds[safeguard.profile].add(found.seed)
      console.log(`caught ${safeguard.name}\n  seed ${found.seed} broke "${found.invariant}": ${found.detail}`)
    } else {
      fail(`${safeguard.name}: without it, none of ${MAX_RUNS[safeguard.profile]} seeds broke "${safeguard.breaks}".`)
    }
  }
  for (const profile of new Set(chosen.map(({ profile }) => profile))) {
    const control = search({ profile, seeds: [...seeds[profile]] })
    if (control)
      fail(`with every safeguard in place, seed ${control.seed} breaks "${control.invariant}": ${control.detail}`)
  }
  if (!process.exitCode) console.log(`All ${chosen.length} were caught, by seeds that pass on the unchanged source.`)
}

try {
  for (const path of ["src", "test/simulation", "package.json", "tsconfig.json"]) {
    cpSync(join(root, path), join(copy, path), { recursive: true })
  }
  symlinkSync(join(root, "node_modules"), join(copy, "node_modules"), "junction")
  if (MUTATIONS.map(matches).every(Boolean)) removeEach()
} finally {
  rmSync(copy, { recursive: true, force: true })
}
