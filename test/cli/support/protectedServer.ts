/** An MCP server that wants a bearer token, and its authorization server: the SDK's router, on a port of its own. */
import { randomUUID } from "node:crypto"
import { InvalidGrantError } from "@modelcontextprotocol/sdk/server/auth/errors.js"
import type { AuthorizationParams, OAuthServerProvider } from "@modelcontextprotocol/sdk/server/auth/provider.js"
import { createOAuthMetadata, mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js"
import type { OAuthClientInformationFull } from "@modelcontextprotocol/sdk/shared/auth.js"
import { Effect } from "effect"
import express, { type RequestHandler } from "express"
import { listen, reply, sdkServer } from "../../support/httpServer.ts"

/** Every token and code starts with this, so that a test can look for any of them in a log. */
export const SECRET = "s3cret-"

export const protectedServer = Effect.fnUntraced(function* (options: { registers?: boolean } = {}) {
  const mcp = yield* sdkServer({ json: true })
  const app = express()
  const issuer = `${(yield* listen(app)).origin}/`
  const metadataUrl = new URL("/.well-known/oauth-protected-resource/mcp", mcp.url)
  const codes = new Map<string, AuthorizationParams>()
  const state = {
    mcp,
    url: mcp.url,
    issuer,
    clients: new Map<string, OAuthClientInformationFull>(),
    authorizations: [] as Array<AuthorizationParams & { clientId: string }>,
    accessTokens: new Set<string>(),
    /** Each is good for one use. */
    refreshTokens: new Set<string>(),
    refreshes: 0,
    /** Replaces members of the authorization server's metadata. */
    metadata: {},
    /** Runs in front of the token endpoint, and may answer in its place. */
    beforeToken: ((_, __, next) => next()) as RequestHandler,
    /** Whether a request with no good token is refused. */
    guards: (_method: string): boolean => true
  }

  const issue = (resource: URL | undefined) => {
    if (resource?.href !== mcp.url) throw new InvalidGrantError("The token would be for another resource")
    const [access_token, refresh_token] = [SECRET + randomUUID(), SECRET + randomUUID()]
    state.accessTokens.add(access_token)
    state.refreshTokens.add(refresh_token)
    return { access_token, refresh_token, token_type: "Bearer", expires_in: 3600 }
  }

  const provider: OAuthServerProvider = {
    clientsStore: {
      getClient: (id) => state.clients.get(id),
      ...(options.registers !== false && {
        registerClient: (client: any) => {
          state.clients.set(client.client_id, client)
          return client
        }
      })
    },
    authorize: async (client, params, res) => {
      const code = SECRET + randomUUID()
      codes.set(code, params)
      state.authorizations.push({ ...params, clientId: client.client_id })
      const back = (query: object) => `${params.redirectUri}?${new URLSearchParams({ ...query, state: params.state! })}`
      const denied = back({ error: "access_denied", error_description: "The user\nsaid no" })
      res.send(`<a href="${back({ code })}">Allow</a> <a href="${denied}">Deny</a>`)
    },
    challengeForAuthorizationCode: async (_, code) => codes.get(code)?.codeChallenge ?? "",
    exchangeAuthorizationCode: async (_, code, __, redirectUri, resource) => {
      if (codes.get(code)?.redirectUri !== redirectUri || !codes.delete(code)) throw new InvalidGrantError("Bad code")
      return issue(resource)
    },
    exchangeRefreshToken: async (_, token, __, resource) => {
      state.refreshes++
      if (!state.refreshTokens.delete(token)) throw new InvalidGrantError(`${token} is unknown, or was used before`)
      return issue(resource)
    },
    verifyAccessToken: () => Promise.reject(new Error("The MCP server checks its tokens by itself."))
  }
  app.use("/token", (req, res, next) => state.beforeToken(req, res, next))
  const router = { provider, issuerUrl: new URL(issuer) }
  app.get("/.well-known/oauth-authorization-server", (_, res) => {
    res.json({ ...createOAuthMetadata(router), ...state.metadata })
  })
  app.use(mcpAuthRouter(router))

  mcp.intercept = ({ req, res, method }) => {
    if (req.url!.startsWith(metadataUrl.pathname)) {
      return reply(res, 200, { resource: mcp.url, authorization_servers: [issuer] })
    }
    if (!state.guards(method) || state.accessTokens.has(req.headers.authorization?.slice(7) ?? "")) return false
    const challenge = `Bearer scope="tools", resource_metadata="${metadataUrl}"`
    return reply(res, 401, { error: "invalid_token" }, { "www-authenticate": challenge })
  }
  return state
})

export type ProtectedServer = Effect.Success<ReturnType<typeof protectedServer>>

/** Where the consent page at `link` sends a user who picks `choice`. */
export const redirectFrom = async (link: string, choice: "Allow" | "Deny" = "Allow"): Promise<URL> => {
  const page = await (await fetch(link)).text()
  return new URL(new RegExp(`href="([^"]*)">${choice}`).exec(page)![1]!)
}
