/** Finds the code samples of a checkout: today's, or a release's. */
import { readdirSync, readFileSync } from "node:fs"
import { join } from "node:path"

export interface Sample {
  /** The file that shows it, relative to the checkout. */
  readonly page: string
  readonly line: number
  /** A name for a file, without its extension. */
  readonly name: string
  readonly code: string
  /** For an excerpt, the file that `<!-- from: PATH -->` names. Any other sample is a module of its own. */
  readonly from: string | undefined
}

export const pagesOf = (root: string): Array<string> => [
  "README.md",
  ...readdirSync(join(root, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : []))
]

const samplesIn = (page: string, text: string): Array<Sample> =>
  [...text.matchAll(/^(?:<!-- from: (\S+) -->\n+)?```(?:ts|typescript)\n(.*?)^```/gms)].map((match) => {
    const line = text.slice(0, match.index).split("\n").length
    return {
      page,
      line,
      name: `${page.replace(/\.\w+$/, "").replaceAll("/", "-")}-line-${line}`,
      code: match[2]!,
      from: match[1]
    }
  })

/** The samples in the doc comments under `src`. */
export const commentSamplesOf = (root: string): Array<Sample> =>
  readdirSync(join(root, "src"), { recursive: true, encoding: "utf8" })
    .filter((path) => path.endsWith(".ts"))
    .flatMap((path) => {
      const withoutStars = readFileSync(join(root, "src", path), "utf8").replace(/^ +\* ?/gm, "")
      return samplesIn(`src/${path}`, withoutStars)
    })

/** The samples in the README and `docs/`. */
export const samplesOf = (root: string): Array<Sample> =>
  pagesOf(root).flatMap((page) => samplesIn(page, readFileSync(join(root, page), "utf8")))
