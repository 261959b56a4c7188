/** Turns a client's rules about all of its tools, such as `git_push*: false`, into one server's `allow` and `deny`. */

export interface ToolLists {
  /** `undefined` allows every tool. */
  readonly allow: ReadonlyArray<string> | undefined
  readonly deny: ReadonlyArray<string>
}

export interface Rule {
  /** Matches a tool's full name, which starts with its server's. It may have `*` and `?`. */
  readonly pattern: string
  readonly allowed: boolean
}

/** The patterns that a tool's own name must match for `prefix` and that name together to match `pattern`. */
export const afterPrefix = (pattern: string, prefix: string): ReadonlyArray<string> => {
  const glob = pattern.replace(/\*+/g, "*")
  // Each is an offset in `glob` up to which it matches the part of `prefix` that has been read.
  let offsets = new Set([0])
  for (const character of prefix.split("")) {
    const next = new Set<number>()
    for (const offset of offsets) {
      const star = glob[offset] === "*"
      if (star) next.add(offset)
      const literal = star ? offset + 1 : offset
      if (glob[literal] === character || glob[literal] === "?") next.add(literal + 1)
    }
    if (next.size === 0) return []
    offsets = next
  }
  return [...offsets].map((offset) => glob.slice(offset)).filter((rest) => rest !== "")
}

/**
 * The last rule that matches a tool decides. Where two lists cannot say the same, they err towards denying: `?` becomes
 * `*` in a denial, and a tool that is allowed again after a narrower denial than `*` stays denied.
 */
export const listsFromRules = (rules: ReadonlyArray<Rule>, prefix: string): ToolLists => {
  let allow: Set<string> | undefined
  const deny = new Set<string>()
  for (const { pattern, allowed } of rules) {
    for (const rest of afterPrefix(pattern, prefix)) {
      if (rest === "*") {
        allow = allowed ? undefined : new Set()
        deny.clear()
      } else if (allowed) {
        allow?.add(rest)
        deny.delete(rest)
      } else {
        deny.add(rest)
      }
    }
  }
  return { allow: allow && [...allow], deny: [...deny].map((rest) => rest.replaceAll("?", "*")) }
}

/** Both sets of lists at once. Of two `allow` lists, only the items that are in both stay. */
export const restrict = (first: ToolLists, second: ToolLists): ToolLists => {
  const [one, other] = [first.allow, second.allow].filter((allow) => allow && !allow.includes("*"))
  const inOther = new Set(other)
  return {
    allow: other ? one?.filter((name) => inOther.has(name)) : one,
    deny: [...new Set([...first.deny, ...second.deny])]
  }
}
