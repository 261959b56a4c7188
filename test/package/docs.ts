/**
 * Checks the README, `docs/` and the doc comments under `src`. Each `ts` block must type-check as a module of its own,
 * unless the comment `<!-- from: PATH -->` stands before it: then its lines must be in that file, which is checked and
 * run. Each relative link on a page must lead to a file, and to a heading if it names one.
 */
import { spawnSync } from "node:child_process"
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { commentSamplesOf, pagesOf, samplesOf } from "./samples.ts"

const scratch = ".cache/samples"
const pages = pagesOf(".")
const samples = [...samplesOf("."), ...commentSamplesOf(".").filter(({ code }) => /^import /m.test(code))]
const problems: Array<string> = []

const squeeze = (code: string): string => code.replace(/\s+/g, " ").trim()

const anchorsOf = (page: string): Array<string> =>
  [...readFileSync(page, "utf8").matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
    title!
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-")
  )

rmSync(scratch, { recursive: true, force: true })
mkdirSync(scratch, { recursive: true })

for (const { page, line, name, code, from } of samples) {
  if (!from) writeFileSync(join(scratch, `${name}.ts`), `${code}\nexport {}\n`)
  else if (!squeeze(readFileSync(from, "utf8")).includes(squeeze(code))) {
    problems.push(`${page}:${line}: the excerpt is not in ${from}`)
  }
}

for (const page of pages) {
  const text = readFileSync(page, "utf8")
  for (const [link, path, anchor] of text.matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]+))?\)/g)) {
    const target = path ? join(dirname(page), path) : page
    if (!existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)))
      problems.push(`${page}: dead link ${link}`)
  }
}

writeFileSync(join(scratch, "tsconfig.json"), JSON.stringify({ extends: "../../tsconfig.json", include: ["*.ts"] }))
const { status } = spawnSync("npx", ["effect-tsgo", "tsc", "-p", scratch], { stdio: "inherit" })
if (status !== 0) problems.push(`A sample does not type-check. They are in ${scratch}.`)

console.log([...problems, `${samples.length} samples, in doc comments and on ${pages.length} pages`].join("\n"))
if (problems.length > 0 || samples.length === 0) process.exitCode = 1
