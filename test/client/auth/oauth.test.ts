import { text } from "node:stream/consumers"
import { assert, describe, it } from "@effect/vitest"
import { auth, ClientCredentialsProvider, type OAuthClientProvider } from "@modelcontextprotocol/client"
import { Effect } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { listen, reply, sdkServer } from "../../support/httpServer.ts"
import { textOf, times } from "../../support/pool.ts"

/** An MCP server that wants a bearer token, and the authorization server that issues them. */
const protectedServer = Effect.fnUntraced(function* () {
  const grants: Array<string> = []
  const userAgents = new Set<string | undefined>()
  const valid = new Map<string, string>()
  const issuer: any = yield* listen(async (req, res) => {
    const { origin } = issuer
    userAgents.add(req.headers["user-agent"])
    if (req.url === "/resource") return reply(res, 200, { resource: server.url, authorization_servers: [origin] })
    if (req.url !== "/token") {
      const endpoints = { authorization_endpoint: `${origin}/authorize`, token_endpoint: `${origin}/token` }
      return reply(res, 200, {
        issuer: origin,
        ...endpoints,
        response_types_supported: ["code"],
        code_challenge_methods_supported: ["S256"],
        authorization_response_iss_parameter_supported: true
      })
    }
    const form = new URLSearchParams(await text(req))
    if (req.headers.authorization === `Basic ${btoa("app:wrong")}`) return reply(res, 401, { error: "invalid_client" })
    // In this server a code, like a refresh token, is the scope that it stands for.
    const scope = form.get("code") ?? form.get("refresh_token") ?? "read"
    const token = `token-${grants.push(form.get("grant_type")!)}`
    valid.set(`Bearer ${token}`, scope)
    return reply(res, 200, { access_token: token, token_type: "Bearer", refresh_token: scope, scope })
  })
  const server = yield* sdkServer()
  server.intercept = ({ req, res, body }) => {
    const challenge = (rest: string) => ({
      "www-authenticate": `Bearer resource_metadata="${issuer.origin}/resource", ${rest}`
    })
    const scope = valid.get(req.headers.authorization ?? "")
    if (!scope) return reply(res, 401, "", challenge('scope="read"'))
    const denied = body?.params?.name === "whoami" && !scope.includes("write")
    return denied && reply(res, 403, "", challenge('error="insufficient_scope", scope="write"'))
  }
  return {
    server,
    grants,
    userAgents,
    expire: () => valid.clear(),
    endpoint: Endpoint.http(server.url),
    issuer: issuer.origin
  }
})

class Interactive implements OAuthClientProvider {
  #saved: Record<string, any> = {}
  redirects = 0
  redirectUrl = "http://127.0.0.1/callback"
  clientMetadata = { redirect_uris: [this.redirectUrl] }
  clientInformation() {
    return this.#saved.client ?? { client_id: "app" }
  }
  saveClientInformation(client) {
    this.#saved.client = client
  }
  tokens() {
    return this.#saved.tokens
  }
  saveTokens(tokens) {
    this.#saved.tokens = tokens
  }
  codeVerifier() {
    return this.#saved.verifier
  }
  saveCodeVerifier(verifier) {
    this.#saved.verifier = verifier
  }
  discoveryState() {
    return this.#saved.discovery
  }
  saveDiscoveryState(discovery) {
    this.#saved.discovery = discovery
  }
  redirectToAuthorization() {
    this.redirects++
  }
}

/** As `finishLogin` in the docs, at a server that names itself in the redirect. */
const logIn = (provider: OAuthClientProvider, serverUrl: string, { authorizationUrl }: any) => {
  const { origin: iss, searchParams } = new URL(authorizationUrl)
  return Effect.promise(() => auth(provider, { serverUrl, authorizationCode: searchParams.get("scope")!, iss }))
}

describe("authProvider", () => {
  it.live("with client credentials refreshes once for fifty calls, which keep their sessions", () =>
    Effect.gen(function* () {
      const { server, grants, userAgents, expire, endpoint, issuer } = yield* protectedServer()
      const authProvider = new ClientCredentialsProvider({
        clientId: "app",
        clientSecret: "secret",
        expectedIssuer: issuer
      })
      const pool = yield* SessionPool.make({ endpoint, authProvider })
      const fifty = times(50, (n) =>
        Effect.map(pool.session({ conversation: `${n % 5}` }).callTool("count"), (r) => Number(textOf(r)))
      )
      yield* fifty
      expire()
      assert.strictEqual(Math.max(...(yield* fifty)), 20)
      yield* pool.closeAll()
      assert.deepStrictEqual([grants, server.sessions.size], [["client_credentials", "client_credentials"], 0])
      assert.deepStrictEqual([...userAgents], ["mcp-sessions"])
    })
  )

  it.live("says where to send a person, once, and then refreshes and steps up in the same session", () =>
    Effect.gen(function* () {
      const { server, grants, expire, endpoint } = yield* protectedServer()
      const providers = { alice: new Interactive(), bob: new Interactive() }
      const pool = yield* SessionPool.make({ endpoint, authProvider: ({ principal }) => providers[principal] })
      const alice = pool.session({ principal: "alice" })

      const errors: Array<any> = [
        ...(yield* times(10, () => Effect.flip(alice.ping()))),
        yield* Effect.flip(alice.ping())
      ]
      assert.include(errors[0], { _tag: "Unauthorized", reason: "login-required", scope: "read" })
      assert.deepStrictEqual(
        [new Set(errors.map((error) => error.authorizationUrl)).size, providers.alice.redirects],
        [1, 1]
      )
      yield* logIn(providers.alice, server.url, errors[0])
      assert.strictEqual(textOf(yield* alice.callTool("count")), "1")
      assert.strictEqual((yield* Effect.flip(pool.session({ principal: "bob" }).ping())).reason, "login-required")

      expire()
      yield* times(50, () => alice.callTool("count"))
      const wider = yield* Effect.flip(alice.callTool("whoami"))
      assert.include(wider, { reason: "login-required", status: 403, scope: "read write" })
      yield* logIn(providers.alice, server.url, wider)
      yield* alice.callTool("whoami")
      assert.strictEqual(textOf(yield* alice.callTool("count")), "52")
      assert.deepStrictEqual(grants, ["authorization_code", "refresh_token", "authorization_code"])
    })
  )

  it.live("refreshes an expired token while a step-up waits for the person, whose link stays good", () =>
    Effect.gen(function* () {
      const { server, expire, endpoint } = yield* protectedServer()
      const authProvider = new Interactive()
      const session = (yield* SessionPool.make({ endpoint, authProvider })).session()
      yield* logIn(authProvider, server.url, yield* Effect.flip(session.ping()))
      const wider: any = yield* Effect.flip(session.callTool("whoami"))
      expire()
      assert.strictEqual(textOf(yield* session.callTool("count")), "1")
      assert.include(yield* Effect.flip(session.callTool("whoami")), { authorizationUrl: wider.authorizationUrl })
    })
  )

  it.live("keeps the refresh token of a provider that saves no discovery, and forgets everything when asked", () =>
    Effect.gen(function* () {
      const { server, grants, expire, endpoint } = yield* protectedServer()
      const authProvider = new Interactive()
      const session = (yield* SessionPool.make({ endpoint, authProvider })).session()
      yield* logIn(authProvider, server.url, yield* Effect.flip(session.ping()))
      Object.assign(authProvider, {
        discoveryState: undefined,
        saveDiscoveryState: undefined,
        invalidateCredentials: () => authProvider.saveTokens(undefined)
      })
      expire()
      yield* session.ping()
      assert.deepStrictEqual(grants, ["authorization_code", "refresh_token"])
    })
  )

  it.live("gets a token for more users at once than the pool remembers", () =>
    Effect.gen(function* () {
      const { grants, endpoint, issuer } = yield* protectedServer()
      const authProvider = () =>
        new ClientCredentialsProvider({ clientId: "app", clientSecret: "secret", expectedIssuer: issuer })
      const pool = yield* SessionPool.make({ endpoint, authProvider, capacity: 2, maxConcurrency: 2 })
      yield* times(20, (n) => pool.session({ principal: `${n}` }).ping())
      assert.lengthOf(grants, 20)
    })
  )

  it.live("as a function needs a principal", () =>
    Effect.gen(function* () {
      const { server, endpoint } = yield* protectedServer()
      const pool = yield* SessionPool.make({ endpoint, authProvider: () => new Interactive() })
      assert.include(yield* Effect.flip(pool.session().ping()), { _tag: "RequestError", reason: "identity" })
      assert.isEmpty(server.seen)
    })
  )

  it.live("that the authorization server refuses gives a HookError with the code", () =>
    Effect.gen(function* () {
      const { endpoint, issuer } = yield* protectedServer()
      const authProvider = new ClientCredentialsProvider({
        clientId: "app",
        clientSecret: "wrong",
        expectedIssuer: issuer
      })
      const error = yield* Effect.flip((yield* SessionPool.make({ endpoint, authProvider })).session().ping())
      assert.include(error, { _tag: "HookError", reason: "authProvider" })
      assert.include(error.message, "invalid_client")
    })
  )
})
