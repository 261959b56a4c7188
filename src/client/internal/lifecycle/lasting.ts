import type { SessionError } from "../../../transport/Failures.ts"
import { isCertificateCode } from "../../../transport/internal/faultTraits.ts"

const repeatedExits = new WeakSet<SessionError>()

/** Records that this child's exit followed another's, with no successful start between them. */
export const markRepeatedExit = (error: SessionError): void => void repeatedExits.add(error)

/** Whether a person has to mend the cause, so that a call gains nothing by waiting for it. */
export const isLasting = (error: SessionError): boolean =>
  error._tag === "Unavailable" &&
  (error.reason === "spawn" || isCertificateCode(error.code) || repeatedExits.has(error))
