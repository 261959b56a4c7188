/**
 * Draws CPU per call with 32 callers as SVG, one panel for each saved run and kind of reply.
 *
 *     npm run bench -- calls --json .cache/run.json && npx tsx test/bench/chart.ts .cache/run.json > docs/performance.svg
 */
import { readFileSync } from "node:fs"
import type { CallsResult } from "./client/calls.ts"
import { CONTENDERS, type Contender } from "./client/processes.ts"

const LABEL = 180
const PANEL = 300
const BAR = 240
const ROW = 22
const NAMES = Object.keys(CONTENDERS) as Array<Contender>
const HEIGHT = (NAMES.length + 2) * ROW
const COLOURS = { effect: "#0969da", promise: "#0969da", sdk1: "#bc4c00", sdk2: "#bc4c00", bare: "#8c959f" }

const runs = process.argv.slice(2).map((file) => {
  const { node, calls } = JSON.parse(readFileSync(file, "utf8")) as { node: string; calls: Array<CallsResult> }
  return {
    node: node.split(".")[0],
    panels: calls.filter(({ callers, reply }) => callers === 32 && reply !== "modern")
  }
})
if (runs.length === 0) throw new Error("Give the files that `npm run bench -- --json` saved.")

const longest = Math.max(...runs.flatMap(({ panels }) => panels.flatMap(({ cpu }) => NAMES.map((n) => cpu[n]!.median))))

const text = (x: number, y: number, content: string, more = ""): string =>
  `<text x="${x}" y="${y + 13}"${more}>${content}</text>`

const shapes = runs.flatMap(({ node, panels }, run) => {
  const top = (row: number): number => 40 + run * HEIGHT + row * ROW
  const labels = NAMES.map((name, row) => text(LABEL - 8, top(row + 1), CONTENDERS[name], ' text-anchor="end"'))
  const bars = panels.flatMap(({ reply, cpu }, panel) => {
    const left = LABEL + panel * PANEL
    return [
      text(left, top(0), `Node ${node}, ${reply.toUpperCase()} replies`, ' font-weight="bold"'),
      ...NAMES.flatMap((name, row) => {
        const width = Math.round((cpu[name]!.median / longest) * BAR)
        return [
          `<rect x="${left}" y="${top(row + 1)}" width="${width}" height="17" fill="${COLOURS[name]}"/>`,
          text(left + width + 5, top(row + 1), cpu[name]!.median.toFixed(0))
        ]
      })
    ]
  })
  return [...labels, ...bars]
})

console.log(`<svg xmlns="http://www.w3.org/2000/svg" width="${LABEL + 2 * PANEL}" height="${30 + runs.length * HEIGHT}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
${text(12, 8, "Client CPU per call, in microseconds, with 32 callers. Less is better.", ' font-size="14"')}
${shapes.join("\n")}
</svg>`)
