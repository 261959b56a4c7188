/** What an application brings to OAuth: somewhere to keep credentials, and a person with a browser. */
import { auth, ClientCredentialsProvider, PrivateKeyJwtProvider } from "@modelcontextprotocol/client"

const redirectUrl = "http://localhost/callback"

const inMemory = (registered) => {
  const kept = { client: registered }
  const keep = (name) => (value) => {
    kept[name] = value
  }
  return {
    redirectUrl,
    // The suite expects this id. Nobody fetches it.
    clientMetadataUrl: "https://conformance-test.local/client-metadata.json",
    clientMetadata: { client_name: "mcp-sessions", redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: keep("discovery"),
    invalidateCredentials: (scope) => {
      for (const name of scope === "all" ? Object.keys(kept) : [scope]) delete kept[name]
    },
    redirectToAuthorization: () => {}
  }
}

export const providerFor = (scenario, { client_id, client_secret, issuer, private_key_pem, signing_algorithm }) => {
  switch (scenario) {
    case "auth/client-credentials-basic":
      return new ClientCredentialsProvider({ clientId: client_id, clientSecret: client_secret })
    case "auth/client-credentials-jwt":
      return new PrivateKeyJwtProvider({
        clientId: client_id,
        privateKey: private_key_pem,
        algorithm: signing_algorithm
      })
    default:
      return inMemory(client_id && { client_id, client_secret, issuer })
  }
}

/** Follows the link in a `login-required` failure, and trades the code that comes back for tokens. */
export const logIn = async (provider, serverUrl, { authorizationUrl, resourceMetadataUrl, scope }) => {
  const response = await fetch(authorizationUrl, { redirect: "manual" })
  const callback = new URL(response.headers.get("location")).searchParams
  await auth(provider, {
    serverUrl,
    scope,
    authorizationCode: callback.get("code"),
    iss: callback.get("iss") ?? undefined,
    resourceMetadataUrl: resourceMetadataUrl && new URL(resourceMetadataUrl)
  })
}
