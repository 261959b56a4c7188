import fc from "fast-check"
import { describe, expect, it } from "vitest"
import { mayBeRewritten, mergedName, mergedUri, namesOf, splitName, splitUri } from "../../src/hub/internal/names.ts"

const SEEDED = { seed: 12, numRuns: 500 }
const pieces = fc.constantFrom("a", "B", "_", "__", "+", ".", "/", ":", "-", "9", " ", "é", "x".repeat(26))
const text = fc.array(pieces, { maxLength: 6 }).map((parts) => parts.join(""))

describe("merged names", () => {
  it.each([
    ["files", "read", /^files__read$/],
    ["my_files", "a__b", /^my_files__a__b$/],
    ["files", "_hidden", /^files___hidden$/],
    ["io.github.x/y", "read", /^io_github_x_y_[\da-f]{8}__read$/],
    ["a__b", "read", /^a_b_[\da-f]{8}__read$/],
    ["files_", "read", /^files_[\da-f]{8}__read$/],
    ["files", "a.b", /^files__a_b_[\da-f]{8}$/]
  ])("%s and %s", (server, tool, expected) => expect(mergedName(namesOf(server), tool)).toMatch(expected))

  it("suit model providers, and lead back to their server and their tool", () =>
    fc.assert(
      fc.property(text, text, (server, tool) => {
        const merged = mergedName(namesOf(server), tool)
        const [prefix, rest] = splitName(merged)!
        expect(merged).toMatch(/^[\w-]{1,64}$/)
        expect(prefix).toBe(namesOf(server).prefix)
        expect(rest === tool || mayBeRewritten(rest)).toBe(true)
      }),
      SEEDED
    ))

  it("differ for different servers", () =>
    fc.assert(
      fc.property(text, text, (a, b) => {
        fc.pre(a !== b)
        expect(namesOf(a).prefix).not.toBe(namesOf(b).prefix)
        expect(namesOf(a).scheme).not.toBe(namesOf(b).scheme)
      }),
      SEEDED
    ))
})

describe("merged URIs", () => {
  it.each([
    ["files", "file:///a+b.txt", "files+file:///a+b.txt"],
    ["files", "git+ssh://host/repo", "files+git+ssh://host/repo"],
    ["files", "ui://widget/a.html", "ui://files+widget/a.html"],
    ["files", "notes/1", "files+:notes/1"]
  ])("%s and %s", (server, uri, merged) => expect(mergedUri(namesOf(server), uri)).toBe(merged))

  it("are URLs, and lead back to their server and their URI", () =>
    fc.assert(
      fc.property(
        text,
        fc.constantFrom("file:///", "https://host/", "ui://app/", "urn:", ""),
        text,
        (server, start, rest) => {
          fc.pre(start !== "" || !rest.includes(":"))
          const merged = mergedUri(namesOf(server), start + rest)
          expect(URL.canParse(merged)).toBe(true)
          expect(splitUri(merged)).toEqual([namesOf(server).scheme, start + rest])
        }
      ),
      SEEDED
    ))
})
