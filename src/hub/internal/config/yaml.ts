import { Effect } from "effect"
import type * as Yaml from "yaml"
import { numberAsTyped } from "./data.ts"
import { MAX_DEPTH, MAX_VALUES, MAX_YAML_ALIASES, MAX_YAML_TOKENS } from "./limits.ts"
import { Problem, positionAt, problem } from "./problem.ts"

/** The parser's own messages may quote the file, so its codes are put into words here. */
const causes: Partial<Record<Yaml.ErrorCode, string>> = {
  BAD_DQ_ESCAPE: "this text has an unknown escape; put a path with backslashes in single quotes",
  BAD_INDENT: "the indentation is wrong, or a bracket is not closed",
  BAD_SCALAR_START: "text that starts with this character must be in quotes",
  BLOCK_AS_IMPLICIT_KEY: "the indentation is wrong, or text with a colon needs quotes",
  MISSING_CHAR: "a closing quote, a colon, a comma or a space is missing",
  MULTILINE_IMPLICIT_KEY: "a colon and a space are missing after a key, or the indentation is wrong",
  TAB_AS_INDENT: "YAML is indented with spaces, and not with tabs",
  TAG_RESOLVE_FAILED: "this tag is unknown; put text that starts with ! in quotes",
  UNEXPECTED_TOKEN: "this is not expected here; check the indentation and the quotes"
}

/** The parser is fed one token at a time, so that it stops at a limit before it has built everything. */
function* tokensOf(yaml: typeof Yaml, text: string): Generator<Yaml.CST.Token> {
  const parser = new yaml.Parser()
  const refuse = (cause: string) => problem(cause, positionAt(text, parser.offset))
  let count = 0
  for (const lexeme of new yaml.Lexer().lex(text)) {
    if (++count > MAX_YAML_TOKENS) throw refuse(`the file has more than ${MAX_YAML_TOKENS} YAML tokens`)
    for (const token of parser.next(lexeme)) {
      yield token
      if (token.type === "error") return
    }
    // The stack also holds the document, and the scalar that is being read.
    if (parser.stack.length > MAX_DEPTH + 2) throw refuse(`the data is nested more than ${MAX_DEPTH} levels deep`)
  }
  yield* parser.end()
}

type Refuse = (cause: string, offset?: number) => Problem

/** Counts the values that aliases stand for. The parser's own guard walks the whole document for each nested alias. */
const checkAliases = (yaml: typeof Yaml, document: Yaml.Document, refuse: Refuse): void => {
  const anchors = new Map<string, Yaml.Node>()
  const sizes = new Map<unknown, number>()
  let aliases = 0
  let values = 0
  yaml.visit(document, {
    Node: (_role, node, parents) => {
      const here = (cause: string) => refuse(cause, node.range?.[0])
      let size = 1
      if (yaml.isAlias(node)) {
        const target = anchors.get(node.source)
        if (!target) throw here("this alias has no anchor; put text that starts with * in quotes")
        if (parents.includes(target)) throw here("this alias is inside its own anchor")
        if (++aliases > MAX_YAML_ALIASES) throw here(`there are more than ${MAX_YAML_ALIASES} aliases`)
        size = sizes.get(target) ?? 1
      } else if (node.anchor) {
        anchors.set(node.anchor, node)
        sizes.set(node, 1)
      }
      for (const parent of parents) {
        const before = sizes.get(parent)
        if (before !== undefined) sizes.set(parent, before + size)
      }
      values += size
      if (values > MAX_VALUES) throw here(`with its aliases expanded, the data has more than ${MAX_VALUES} values`)
    }
  })
}

/** Refuses keys that would be misread, and keeps keys and numbers as they were typed. */
const checkScalars = (yaml: typeof Yaml, document: Yaml.Document, refuse: Refuse): void =>
  yaml.visit(document, {
    Scalar: (role, node) => {
      if (node.source === undefined) return
      if (typeof node.value === "number") node.value = numberAsTyped(node.value, node.source)
      else if (role === "key" && node.source !== "<<") node.value = node.source
    },
    Map: (_role, { items }) => {
      const keys = new Set<string>()
      for (const { key } of items) {
        if (!yaml.isScalar(key) || key.source === undefined || key.source === "<<") continue
        // A no-break space does not indent, so the line would belong to another map, and `disabled` to no server.
        if (key.type === "PLAIN" && /^\s/.test(key.source)) throw refuse("the indentation is wrong", key.range?.[0])
        if (keys.has(key.source)) throw refuse("this key is given twice", key.range?.[0])
        keys.add(key.source)
      }
    }
  })

const toData = (yaml: typeof Yaml, text: string): unknown => {
  const refuse: Refuse = (cause, offset = 0) => problem(cause, positionAt(text, offset))
  if (text.includes("\0")) throw refuse("YAML allows no NUL character", text.indexOf("\0"))
  // The parser's check for unique keys takes quadratic time, so `checkScalars` makes it.
  const composer = new yaml.Composer({ merge: true, uniqueKeys: false, logLevel: "silent" })
  const documents = [...composer.compose(tokensOf(yaml, text), true, text.length)]
  for (const { errors, warnings } of documents) {
    // With an unknown tag, the parser only warns and drops it: `!secret name` would become the text `name`.
    const error = errors[0] ?? warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED")
    if (error) throw refuse(causes[error.code] ?? `this is not YAML (${error.code})`, error.pos[0])
  }
  const [document, second] = documents.filter(
    ({ contents }) => (yaml.isScalar(contents) ? contents.value : contents) !== null
  )
  if (second) throw refuse("a second YAML document starts here", second.range[0])
  if (!document) return undefined

  checkAliases(yaml, document, refuse)
  checkScalars(yaml, document, refuse)
  return document.toJS({ maxAliasCount: -1 })
}

export const parseYaml = Effect.fnUntraced(function* (text: string) {
  const yaml = yield* Effect.promise(() => import("yaml"))
  return yield* Effect.try({
    // YAML allows a lone CR as a line break, but the parser does not.
    try: () => toData(yaml, text.replace(/\r(?!\n)/g, "\n")),
    catch: (error) => (error instanceof Problem ? error : problem("a << must be followed by a map, or a list of maps"))
  })
})
