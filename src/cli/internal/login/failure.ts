/** What a user is told when a login or a refresh fails. No message has a token, or a URL's query. */

import { OAuthError } from "@modelcontextprotocol/client"
import { Data, Predicate } from "effect"
import { excerpt } from "../../../transport/internal/secrets.ts"
import { shellWord } from "../shell.ts"

/** Its `message` is one line for the user. */
export class LoginFailure extends Data.TaggedError("LoginFailure")<{ readonly message: string }> {}

/** The flags of `login` that the next login to the same server will need again. */
export interface LoginFlags {
  readonly clientId?: string | undefined
  readonly scope?: string | undefined
  readonly callbackPort?: number | undefined
}

/** The command that logs in to `server`, fit to be pasted into a shell. */
export const loginCommand = (server: string, { clientId, scope, callbackPort }: LoginFlags = {}): string => {
  const flags = Object.entries({ "--client-id": clientId, "--scope": scope, "--callback-port": callbackPort })
  const words = flags.flatMap(([flag, value]) => (value === undefined ? [] : [flag, String(value)]))
  return ["mcp-sessions", "login", server, ...words].map((word) => shellWord(word)).join(" ")
}

/** The system's name for an error, such as `EACCES`. `fetch` keeps it in the `cause`. */
export const codeOf = (error: unknown): string | undefined => {
  if (Predicate.hasProperty(error, "code") && typeof error.code === "string") return error.code
  return error instanceof Error ? codeOf(error.cause) : undefined
}

/** Why a request of the SDK's failed. The body of a token endpoint's answer may hold a token, so it is never quoted. */
export const reasonOf = (error: unknown): string => {
  if (error instanceof OAuthError) return `the authorization server answered ${excerpt(error.code, 60)}`
  if (error instanceof TypeError && error.cause !== undefined) {
    return `the authorization server cannot be reached (${codeOf(error) ?? "no connection"})`
  }
  if (!(error instanceof Error) || error instanceof SyntaxError || "issues" in error) {
    return "the authorization server's answer is not valid OAuth"
  }
  return excerpt(error.message.replace(/\?\S+/g, ""), 200).replace(/\.$/, "")
}
