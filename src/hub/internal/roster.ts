/** Reads a map of entries. One bad entry fails the operator's map, and is only left out of a user's. */
import { Effect, Result } from "effect"
import { InvalidConfig } from "../../core/Errors.ts"
import { runCallback } from "../../core/internal/callback.ts"
import type { Warn } from "../../core/internal/warnings.ts"
import { type Names, namesOf } from "./names.ts"
import { readServer, type Server, subjectOf } from "./server.ts"
import type { Entries, HubSettings } from "./settings.ts"

/** A user's entry that is bad, or not permitted. */
export interface Refused extends Names {
  readonly error: InvalidConfig
}

/** Somebody's entries, in their order. No two of its servers have one prefix or one scheme. */
export type Roster = ReadonlyArray<Server | Refused>

export const isServer = (member: Server | Refused): member is Server => !("error" in member)

const refusal = (name: string, problem: string): InvalidConfig =>
  new InvalidConfig({ reason: "invalid", option: `servers.${name}`, message: `${subjectOf(name)}: ${problem}.` })

const refused = (name: string, error: InvalidConfig): Refused => ({ ...namesOf(name), error })

/** Only a name that was chosen to look like another's rewritten one can clash. */
const clashOf = (server: Names, earlier: Roster, fold = (scheme: string) => scheme): InvalidConfig | undefined =>
  earlier.some(
    ({ prefix, scheme }) => prefix === server.prefix || fold(scheme) === server.scheme || scheme === server.scheme
  )
    ? refusal(server.name, "its tools or resources would be named as another server's. Rename it")
    : undefined

/** The operator's servers, and then those of the user's that have other names. */
export const joinRosters = (operator: Roster, own: Roster): Roster => [
  ...operator,
  ...own.flatMap((member) => {
    if (operator.some(({ name }) => name === member.name)) return []
    // A client may put a URI's scheme in lower case, which must not take it from the operator's server to a user's.
    const clash = clashOf(member, operator, (scheme) => scheme.toLowerCase())
    return [clash ? refused(member.name, clash) : member]
  })
]

export const readOperatorRoster = Effect.fnUntraced(function* (entries: Entries) {
  const servers: Array<Server> = []
  for (const [name, entry] of Object.entries(entries)) {
    const server = yield* Effect.fromResult(readServer("operator", name, entry))
    const clash = clashOf(server, servers)
    if (clash) return yield* clash
    servers.push(server)
  }
  return servers
})

export const makeReadUserRoster = ({ name: hubName, permit }: HubSettings, warn: Warn) => {
  const whyNotPermitted = (server: Server, principal: string | undefined): Effect.Effect<string | undefined> => {
    const { name, entry, endpoint } = server
    if (!permit) {
      const problem = "a user's entry may not start a program, unless the hub's option permit allows it"
      return Effect.succeed(endpoint.transport === "stdio" ? problem : undefined)
    }
    return Effect.matchCause(Effect.scoped(runCallback(() => permit({ name, entry, principal }))), {
      onSuccess: (answer) => (answer === true ? undefined : "the hub's option permit refused it"),
      onFailure: (cause) => {
        warn("permit", `${hubName}: permit failed, and the entry is left out.`, { cause })
        return "the hub's option permit failed for it"
      }
    })
  }

  return Effect.fnUntraced(function* (entries: Entries, principal: string | undefined) {
    const roster: Array<Server | Refused> = []
    for (const [name, entry] of Object.entries(entries)) {
      const read = readServer("user", name, entry)
      if (Result.isFailure(read)) {
        roster.push(refused(name, read.failure))
        continue
      }
      const problem = yield* whyNotPermitted(read.success, principal)
      const error = problem ? refusal(name, problem) : clashOf(read.success, roster)
      roster.push(error ? refused(name, error) : read.success)
    }
    return roster as Roster
  })
}
