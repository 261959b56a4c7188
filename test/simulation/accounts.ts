/** Who calls, and the tokens with which they prove it. */
import type { Identity } from "mcp-sessions"

export interface Persona {
  readonly label: string
  /** Whom the host takes it for. */
  readonly user: string
  readonly identity: Identity
}

/** Sent but not keyed, so that the wire can tell whose request it carries without helping the pool to. */
export const WHO_HEADER = "x-who"
export const CALL_HEADER = "x-call"
/** Through a hub: the entry that a request is sent for, with its version, and whose callbacks gave its headers. */
export const ENTRY_HEADER = "x-entry"
export const OWNER_HEADER = "x-owner"
export const SECRET = "s3cret"

const bearer = (user: string, issue: number | "forever"): string => `Bearer ${SECRET}.${user}.${issue}`

export const userOf = (authorization: string | null | undefined): string | undefined => authorization?.split(".")[1]

const persona = (label: string, user: string, identity: Identity): Persona => ({
  label,
  user,
  identity: { ...identity, headers: { ...identity.headers, [WHO_HEADER]: label } }
})

/** Each differs from another in just one part of its key. */
export const PERSONAS: ReadonlyArray<Persona> = [
  persona("alice", "alice", { principal: "alice" }),
  persona("bob", "bob", { principal: "bob" }),
  persona("alice/chat", "alice", { principal: "alice", conversation: "chat" }),
  persona("carol", "carol", { headers: { authorization: bearer("carol", "forever") } }),
  persona("dave", "dave", { headers: { authorization: bearer("dave", "forever") } }),
  persona("bob/chat", "bob", { principal: "bob", conversation: "chat" }),
  persona("bob/tenant", "bob", { principal: "bob", headers: { "x-tenant": "other" } })
]

export const STRANGER = "stranger"

/** A user who has come by somebody else's session id or conversation id. */
export const stranger = (sessionId: string | undefined): Persona =>
  persona(STRANGER, STRANGER, { principal: STRANGER, ...(sessionId && { sessionId }) })

export class Accounts {
  private issue = 0
  private readonly held = new Map<string, number>()

  expireTokens(): void {
    this.issue++
  }

  refresh(user: string): void {
    this.held.set(user, this.issue)
  }

  tokenOf(user: string): string {
    return bearer(user, this.held.get(user) ?? 0)
  }

  accepts(authorization: string | undefined): boolean {
    return [String(this.issue), "forever"].includes(authorization?.split(".")[2] ?? "")
  }
}
