/**
 * Matches URIs against a template, in time that is linear in the URI's length. The SDK's regular expression backtracks: its
 * time grows as that length to the power of the variables in a segment.
 */

type Step =
  /** The ways in which a literal may be written. */
  | { readonly forms: ReadonlyArray<string> }
  /** A variable: one or more characters, none of which is in `stops`. */
  | { readonly name: string; readonly stops: string; readonly isList: boolean }

type Variables = Record<string, string | Array<string>>

/** What each operator puts before its first variable and before each other, and what ends a value. */
const OPERATORS: Readonly<Record<string, readonly [first: string, next: string, stops: string]>> = {
  "+": ["", ",", ""],
  "#": ["#", ",", ""],
  ".": [".", ".", "/,"],
  "/": ["/", "/", "/,"],
  "?": ["?", "&", "&"],
  "&": ["&", "&", "&"]
}

const expressionSteps = (expression: string): Array<Step> => {
  const operator = OPERATORS[expression.charAt(0)]
  const [first, next, stops] = operator ?? ["", ",", "/,"]
  const specs = expression.slice(operator ? 1 : 0).split(",")
  return specs.flatMap((spec, index) => {
    const [name, isList] = [spec.replace("*", "").trim(), spec.includes("*")]
    const prefix = (index === 0 ? first : next) + (next === "&" ? `${name}=` : "")
    return [{ forms: [prefix] }, { name, isList, stops: isList ? stops.replace(",", "") : stops }]
  })
}

const literalStep = (text: string, index: number, parts: ReadonlyArray<string>): Step => {
  // Between two variables, an encoded character is part of a value.
  const isSeparator = index > 0 && index < parts.length - 1 && !text.includes("/")
  return { forms: isSeparator ? [text] : [text, text.replace(/[^!-~\p{Cs}]/gu, encodeURIComponent)] }
}

/** For each place in `uri`, where `step` ends if it starts there and leaves a rest that matches; otherwise -1. */
const endsOf = (step: Step, uri: string, restMatches: (at: number) => boolean): Int32Array => {
  const ends = new Int32Array(uri.length + 1).fill(-1)
  for (let at = uri.length; at >= 0; at--) {
    if ("forms" in step) {
      const form = step.forms.find((form) => uri.startsWith(form, at) && restMatches(at + form.length))
      if (form !== undefined) ends[at] = at + form.length
    } else if (at < uri.length && !step.stops.includes(uri.charAt(at))) {
      const longer = ends[at + 1] ?? -1
      ends[at] = longer < 0 && restMatches(at + 1) ? at + 1 : longer
    }
  }
  return ends
}

/** As with the SDK, an earlier variable takes as much as it can. The values are still percent-encoded. */
export const uriMatcherOf = (template: string): ((uri: string) => Variables | undefined) => {
  // The parts at odd places are expressions.
  const steps = template
    .split(/\{([^}]*)\}/)
    .flatMap((part, index, parts) => (index % 2 ? expressionSteps(part) : literalStep(part, index, parts)))
  return (uri) => {
    const table: Array<Int32Array> = []
    for (const step of steps.toReversed()) {
      const [later] = table
      table.unshift(endsOf(step, uri, (at) => (later ? later[at] !== -1 : at === uri.length)))
    }
    const found: Array<[string, string | Array<string>]> = []
    let at = 0
    for (const [index, step] of steps.entries()) {
      const end = table[index]?.[at] ?? -1
      if (end < 0) return undefined
      const value = uri.slice(at, end)
      if ("name" in step) found.push([step.name, step.isList && value.includes(",") ? value.split(",") : value])
      at = end
    }
    return Object.fromEntries(found)
  }
}
