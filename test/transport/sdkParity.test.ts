/** The pool has its own copy of a few small things, so that it need not load the SDK's client. They must not drift. */
import * as Sdk from "@modelcontextprotocol/client"
import { getDefaultEnvironment } from "@modelcontextprotocol/client/stdio"
import fc from "fast-check"
import { afterEach, expect, it, vi } from "vitest"
import * as MetaKeys from "../../src/protocol/metaKeys.ts"
import { isModern, LATEST_LEGACY_REVISION, LEGACY_REVISIONS } from "../../src/protocol/revisions.ts"
import { readChallenge } from "../../src/transport/internal/challenge.ts"
import { withInherited } from "../../src/transport/internal/stdio/environment.ts"

afterEach(() => void vi.unstubAllEnvs())

it("the keys of _meta and the revisions are the SDK's", () => {
  expect({ ...Sdk }).toMatchObject({ ...MetaKeys })
  expect(LATEST_LEGACY_REVISION).toBe(Sdk.LATEST_PROTOCOL_VERSION)
  expect(LEGACY_REVISIONS).toEqual(Sdk.SUPPORTED_PROTOCOL_VERSIONS.filter((each) => !isModern(each)))
})

it("a child inherits what the SDK passes on, and no shell function", () => {
  for (const name of ["HOME", "LOGNAME", "SHELL", "USER", "SECRET"]) vi.stubEnv(name, "set")
  vi.stubEnv("TERM", "() { :; }")
  expect(withInherited({})).toEqual(getDefaultEnvironment())
  expect(Object.keys(withInherited({}))).toEqual(["HOME", "LOGNAME", "PATH", "SHELL", "USER"])
})

it("a challenge is read as the SDK reads it", () => {
  const scheme = fc.constantFrom("Bearer ", "bearer ", "DPoP ", "Basic ", "Bearer", "Bearer  ", "")
  const name = fc.constantFrom("error", "scope", "resource_metadata", "realm", "error_description")
  const value = fc.constantFrom(
    '"a b"',
    "insufficient_scope",
    '""',
    '"https://example.com"',
    "https://example.com/a",
    '"',
    ""
  )
  const params = fc.array(
    fc.tuple(name, value).map((pair) => pair.join("=")),
    { maxLength: 4 }
  )
  const isReadAlike = fc.property(scheme, params, fc.constantFrom(", ", ",", " "), (scheme, params, separator) => {
    const header = scheme + params.join(separator)
    const response = { headers: { get: () => header } } as unknown as Response
    const { error, scope, resourceMetadataUrl } = Sdk.extractWWWAuthenticateParams(response)
    expect(readChallenge(header)).toEqual({ error, scope, resourceMetadataUrl: resourceMetadataUrl?.href })
  })
  fc.assert(isReadAlike, { seed: 1, numRuns: 500 })
})
