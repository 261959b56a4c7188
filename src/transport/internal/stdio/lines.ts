interface LineReader {
  readonly onLine: (line: string) => void
  /** A line is over the limit. Called with its first bytes at once, and with its last when it ends. */
  readonly onOverlong: (fragment: string) => void
  /** A line is several times the limit, and may never end. */
  readonly onEndless: () => void
}

const FRAGMENT = 256
const ENDLESS = 4
const NEWLINE = 0x0a

/** Splits bytes into lines, in linear time, holding at most `limit` bytes and one chunk. */
export const splitLines = (limit: number, reader: LineReader): ((chunk: Buffer) => void) => {
  let parts: Array<Buffer> = []
  let size = 0

  const append = (part: Buffer): void => {
    const before = size
    size += part.length
    parts.push(part)
    if (size <= limit) return
    if (before <= limit) reader.onOverlong(Buffer.concat(parts, Math.min(size, FRAGMENT)).toString())
    parts = [Buffer.concat(parts.slice(-FRAGMENT).map((each) => each.subarray(-FRAGMENT))).subarray(-FRAGMENT)]
    if (before <= limit * ENDLESS && size > limit * ENDLESS) reader.onEndless()
  }

  return (chunk) => {
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      append(chunk.subarray(start, end))
      const text = Buffer.concat(parts).toString()
      const deliver = size > limit ? reader.onOverlong : reader.onLine
      parts = []
      size = 0
      start = end + 1
      deliver(text)
    }
    if (start < chunk.length) append(chunk.subarray(start))
  }
}
