/** Interleaved rounds, and their summary. */

export interface Summary {
  readonly median: number
  readonly min: number
  readonly max: number
}

export const summarize = (values: ReadonlyArray<number>): Summary => {
  const sorted = values.toSorted((a, b) => a - b)
  const median = (sorted[sorted.length >> 1]! + sorted[(sorted.length - 1) >> 1]!) / 2
  return { median, min: sorted[0]!, max: sorted.at(-1)! }
}

/**
 * Gives each task's results, by round. The tasks take turns and each round starts with another, so that whatever else
 * the machine does falls on all alike.
 */
export const interleave = async <A>(
  rounds: number,
  tasks: ReadonlyArray<() => Promise<A>>
): Promise<Array<Array<A>>> => {
  const results = tasks.map((): Array<A> => [])
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < tasks.length; turn++) {
      const index = (round + turn) % tasks.length
      results[index]!.push(await tasks[index]!())
    }
  }
  return results
}

/** The ratio within each round. */
export const ratioOf = (above: ReadonlyArray<number>, below: ReadonlyArray<number>): Summary =>
  summarize(above.map((value, round) => value / below[round]!))

export const show = ({ median, min, max }: Summary, digits = 0): string =>
  `${median.toFixed(digits)} (${min.toFixed(digits)}–${max.toFixed(digits)})`

export const printTable = (title: string, rows: ReadonlyArray<ReadonlyArray<string>>): void => {
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]!.length))
  console.log(`\n${title}`)
  for (const row of rows) {
    console.log(
      `  ${row.map((cell, at) => (at === 0 ? cell.padEnd(width(at)) : cell.padStart(width(at)))).join("   ")}`
    )
  }
}
