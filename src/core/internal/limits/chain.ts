/** What a member of a `Chain` carries. It can be in one chain at a time. */
export interface Link<T> {
  older: T | undefined
  newer: T | undefined
}

/**
 * Members in order of arrival, at constant cost. A `Set` would do, but V8 keeps deleted entries until it rehashes, so
 * removing and adding the same few members of a large one gets slower with its size.
 */
export class Chain<T extends Link<T>> {
  size = 0
  oldest: T | undefined
  private newest: T | undefined

  add(member: T): void {
    this.delete(member)
    member.older = this.newest
    if (this.newest) this.newest.newer = member
    else this.oldest = member
    this.newest = member
    this.size++
  }

  delete(member: T): void {
    const { older, newer } = member
    if (!older && this.oldest !== member) return
    if (older) older.newer = newer
    else this.oldest = newer
    if (newer) newer.older = older
    else this.newest = older
    member.older = undefined
    member.newer = undefined
    this.size--
  }
}
