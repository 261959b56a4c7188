export interface Entry {
  readonly deadline: number
  /** Where the entry is in its heap. Only the heap writes it; -1 until it is placed. */
  position: number
}

/** A binary heap whose entries can be moved and removed in logarithmic time. No parent is due after its children. */
export class DeadlineHeap<A extends Entry> {
  private readonly entries: Array<A> = []

  get earliest(): A | undefined {
    return this.entries[0]
  }

  /** Adds the entry, or moves it after its deadline has changed. */
  place(entry: A): void {
    if (entry.position < 0) entry.position = this.entries.push(entry) - 1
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

  /** The parent or child with which the entry must change places, if any. */
  private misplaced({ position, deadline }: A): A | undefined {
    const parent = position > 0 ? this.entries[(position - 1) >> 1] : undefined
    if (parent && parent.deadline > deadline) return parent
    const left = this.entries[2 * position + 1]
    const right = this.entries[2 * position + 2]
    const child = left && right && right.deadline < left.deadline ? right : left
    return child && child.deadline < deadline ? child : undefined
  }

  private put(entry: A, position: number): void {
    this.entries[position] = entry
    entry.position = position
  }
}
