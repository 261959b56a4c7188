/** Reads a `WWW-Authenticate` header as the SDK does, so that a refusal needs none of the SDK's OAuth code. */
import type { Unauthorized } from "../Failures.ts"

/** The `WWW-Authenticate` header behind each refusal, for a proxy to pass on. */
export const challenges = new WeakMap<Unauthorized, string>()

interface Challenge {
  readonly error: string | undefined
  readonly scope: string | undefined
  readonly resourceMetadataUrl: string | undefined
}

/** A challenge of a scheme other than Bearer or DPoP says nothing. */
export const readChallenge = (header: string): Challenge => {
  const params = /^(?:bearer|dpop) [^ ]/i.test(header) ? header : ""
  const param = (name: string): string | undefined => {
    const [, quoted, bare] = new RegExp(`${name}=(?:"([^"]+)"|([^\\s,]+))`).exec(params) ?? []
    return quoted ?? bare
  }
  const metadata = param("resource_metadata") ?? ""
  return {
    error: param("error"),
    scope: param("scope"),
    resourceMetadataUrl: URL.canParse(metadata) ? new URL(metadata).href : undefined
  }
}
