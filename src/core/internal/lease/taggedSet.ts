import { MutableHashMap, Option } from "effect"

/** A set whose members can also be found by their tags, without a scan. Tags are compared with `Equal`. */
export class TaggedSet<T> {
  private readonly tagsOf: (member: T) => ReadonlyArray<unknown>
  private readonly members = new Set<T>()
  /** It holds no empty set. */
  private readonly byTag = MutableHashMap.empty<unknown, Set<T>>()

  /** `tagsOf` must give the same tags for a member each time. */
  constructor(tagsOf: (member: T) => ReadonlyArray<unknown>) {
    this.tagsOf = tagsOf
  }

  /** The members with the tag, or without a selection all of them, oldest first. */
  select(selection?: { readonly tag: unknown }): ReadonlySet<T> {
    return selection ? this.taggedWith(selection.tag) : this.members
  }

  add(member: T): void {
    this.members.add(member)
    for (const tag of this.tagsOf(member)) MutableHashMap.set(this.byTag, tag, this.taggedWith(tag).add(member))
  }

  delete(member: T): void {
    this.members.delete(member)
    for (const tag of this.tagsOf(member)) {
      const tagged = this.taggedWith(tag)
      tagged.delete(member)
      if (tagged.size === 0) MutableHashMap.remove(this.byTag, tag)
    }
  }

  private taggedWith(tag: unknown): Set<T> {
    return Option.getOrElse(MutableHashMap.get(this.byTag, tag), () => new Set())
  }
}
