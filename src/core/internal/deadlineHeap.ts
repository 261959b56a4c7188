export interface Entry {
  readonly deadline: number
  /** Where the entry is in its heap, or -1. Only the heap writes it. */
  position: number
  /** Orders entries that have the same deadline. Only the heap writes it. */
  arrival: number
}

const precedes = (a: Entry, b: Entry): boolean => (a.deadline - b.deadline || a.arrival - b.arrival) < 0

/** A binary heap whose entries can be moved and removed in logarithmic time. No parent is due after its children. */
export class DeadlineHeap<A extends Entry> {
  private readonly entries: Array<A> = []
  private arrivals = 0

  get earliest(): A | undefined {
    return this.entries[0]
  }

  /** Adds the entry, or moves it after its deadline has changed. */
  place(entry: A): void {
    if (entry.position < 0) {
      entry.position = this.entries.push(entry) - 1
      entry.arrival = this.arrivals++
    }
    for (let other = this.misplaced(entry); other; other = this.misplaced(entry)) {
      const { position } = other
      this.put(other, entry.position)
      this.put(entry, position)
    }
  }

  remove(entry: A): void {
    const last = this.entries.pop()
    if (last && last !== entry) {
      this.put(last, entry.position)
      this.place(last)
    }
    entry.position = -1
  }

  /** Removes the earliest entry and gives it, if its deadline is `now` or before. */
  takeDue(now: number): A | undefined {
    const { earliest } = this
    if (!earliest || earliest.deadline > now) return undefined
    this.remove(earliest)
    return earliest
  }

  /** The parent or child with which the entry must change places, if any. */
  private misplaced(entry: A): A | undefined {
    const { position } = entry
    const parent = position > 0 ? this.entries[(position - 1) >> 1] : undefined
    if (parent && precedes(entry, parent)) return parent
    const left = this.entries[2 * position + 1]
    const right = this.entries[2 * position + 2]
    const child = left && right && precedes(right, left) ? right : left
    return child && precedes(child, entry) ? child : undefined
  }

  private put(entry: A, position: number): void {
    this.entries[position] = entry
    entry.position = position
  }
}
