import { spawnSync } from "node:child_process"
import { readFileSync } from "node:fs"
import { beforeAll, expect, it } from "vitest"

const MISSPELT = "test/types/misspelt.ts"

/** The compiler's errors. Each begins with its file and line, and goes on in indented lines. */
let errors: Array<string>

beforeAll(() => {
  const { stdout, error } = spawnSync("node_modules/.bin/tsc", ["-p", "test/types", "--pretty", "false"])
  if (error) throw error
  errors = String(stdout)
    .split(/\n(?! )/)
    .filter(Boolean)
})

it("the files in this folder type-check, as do the released programs", () => {
  expect(errors.filter((error) => !error.startsWith(MISSPELT))).toEqual([])
})

const mistakes = readFileSync(MISSPELT, "utf8")
  .split("\n")
  .flatMap((text, index) => {
    const option = /\/\/ names (\w+)$/.exec(text)?.[1]
    return option ? [{ option, line: index + 1 }] : []
  })

it.for(mistakes)("the compiler names the misspelt option $option (line $line)", ({ option, line }) => {
  const message = errors.find((error) => error.startsWith(`${MISSPELT}(${line},`))
  // A message that only prints the argument's type has the name in it too, and does not count.
  expect(message).toMatch(new RegExp(`'${option}' does not exist|"unknown option ${option}"`))
})
