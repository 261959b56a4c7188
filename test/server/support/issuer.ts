import { createServer, type RequestListener } from "node:http"
import type { AddressInfo } from "node:net"
import { text } from "node:stream/consumers"
import { errors, jwtVerify, SignJWT } from "jose"
import type { SessionHost } from "mcp-sessions/promise"
import { onTestFinished } from "vitest"
import { serve } from "./app.ts"

/** Serves on loopback for the length of the test, and gives the origin. */
export const listenOnLoopback = async (listener: RequestListener): Promise<string> => {
  const server = createServer(listener)
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve))
  onTestFinished(() => void server.close().closeAllConnections())
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`
}

const key = crypto.getRandomValues(new Uint8Array(32))

/** An authorization server that gives the client `app`, whose secret is `secret`, a JWT for the resource that it names. */
const startIssuer = async (): Promise<string> => {
  const issuer: string = await listenOnLoopback(async (request, response) => {
    const reply = (status: number, body: object) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body))
    if (request.url === "/.well-known/oauth-authorization-server") {
      const endpoints = { authorization_endpoint: `${issuer}/authorize`, token_endpoint: `${issuer}/grant` }
      return reply(200, { issuer, ...endpoints, response_types_supported: ["code"] })
    }
    if (request.url !== "/grant") return reply(404, {})
    if (request.headers.authorization !== `Basic ${btoa("app:secret")}`) return reply(401, { error: "invalid_client" })
    const aud = new URLSearchParams(await text(request)).get("resource") ?? ""
    const token = await new SignJWT({ iss: issuer, aud, sub: "alice" }).setProtectedHeader({ alg: "HS256" }).sign(key)
    return reply(200, { access_token: token, token_type: "Bearer" })
  })
  return issuer
}

/** A host that admits the tokens of an authorization server, which a client can find only through the host's 401. */
export const serveProtected = async (options: Partial<SessionHost.Options> = {}) => {
  const issuer = await startIssuer()
  const url = `${await listenOnLoopback((request, response) => served.host.nodeHandler(request, response))}/api/mcp`
  const verify = async ({ token }: { token: string }) => {
    try {
      return { principal: String((await jwtVerify(token, key, { issuer, audience: url })).payload.sub) }
    } catch (error) {
      if (error instanceof errors.JOSEError) return undefined
      throw error
    }
  }
  const served = await serve({ auth: { resource: url, authorizationServers: [issuer], verify }, ...options })
  return { ...served, url, issuer }
}
