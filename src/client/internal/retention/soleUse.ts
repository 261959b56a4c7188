/**
 * Tells whether a stored session was used by this pool alone. A pool that resumes a session first rewrites its record,
 * which changes the version. So if this pool made every change of the record, from its creation to its removal, no
 * other pool has the session. In any doubt, the answer is no.
 */
import { Recent } from "../recent.ts"

/** A record, as it was before this pool changed it. */
interface Previous {
  readonly version: string
  readonly session: { readonly sessionId: string } | undefined
}

const UNSAVED = Symbol("unsaved")
const WITHDRAWN = Symbol("withdrawn")

export class SoleUse {
  /** By session id: the version that this pool last gave its record. */
  private readonly versions: Recent<string | typeof UNSAVED | typeof WITHDRAWN>

  constructor(remembered: number) {
    this.versions = new Recent(remembered)
  }

  noteOpened(sessionId: string): void {
    this.versions.set(sessionId, UNSAVED)
  }

  noteWritten(previous: Previous | undefined, sessionId: string, version: string): void {
    const isRewrite = previous?.session?.sessionId === sessionId
    if (this.versions.get(sessionId) === (isRewrite ? previous.version : UNSAVED)) this.versions.set(sessionId, version)
    else this.versions.delete(sessionId)
    if (previous && !isRewrite) this.noteRemoved(previous)
  }

  noteRemoved({ session, version }: Previous): void {
    if (session && this.versions.get(session.sessionId) === version) this.versions.set(session.sessionId, WITHDRAWN)
  }

  /** Whether no other pool has the session, or can still get it. */
  isCertain(sessionId: string): boolean {
    return this.versions.get(sessionId) === WITHDRAWN
  }
}
