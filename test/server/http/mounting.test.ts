import { once } from "node:events"
import { createServer, type RequestListener } from "node:http"
import type { AddressInfo } from "node:net"
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import { getRequestListener } from "@hono/node-server"
import { Effect, Layer } from "effect"
import * as HttpRouter from "effect/http/HttpRouter"
import express from "express"
import { Hono } from "hono"
import { SessionHost } from "mcp-sessions/server"
import { describe, expect, it, onTestFinished } from "vitest"
import { makeApp, serve } from "../support/app.ts"
import { Wire } from "../support/wire.ts"

const listenOn = async (listener: RequestListener): Promise<string> => {
  const server = createServer(listener).listen(0, "127.0.0.1")
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server, "listening")
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`
}

describe("mounted in an existing app", () => {
  const converse = async (wire: Wire): Promise<void> => {
    const session = await wire.open()
    await session.ask("a")
    expect((await session.ask("b")).text).toBe("a,b")
    expect((await wire.in("modern").ask("c")).text).toBe("c")
    const stream = await session.raw({ method: "GET" })
    expect([stream.status, (await session.close()).status]).toEqual([200, 200])
    await stream.text()
  }

  it("works behind express.json(), and takes req.auth", async () => {
    const { host } = await serve({ principal: ({ authInfo }) => authInfo?.clientId })
    const app = express()
    app.use(express.json(), (request, _, next) => {
      Object.assign(request, { auth: { token: "t", clientId: "alice", scopes: [] } })
      next()
    })
    app.all("/api/agent", host.nodeHandler)
    await converse(Wire.to(`${await listenOn(app)}/api/agent`))
  })

  it("works in Hono, after a middleware has read the body", async () => {
    const { host } = await serve()
    const app = new Hono().all("/api/agent", async ({ req }) =>
      host.fetch(req.raw, { principal: "alice", parsedBody: req.method === "POST" ? await req.json() : undefined })
    )
    const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false })
    await converse(Wire.to(`${await listenOn(listener)}/api/agent`))
  })

  it("works in an Effect HttpRouter", async () => {
    const { server, conversations, histories } = makeApp()
    const node = createServer()
    const layer = HttpRouter.serve(SessionHost.route("/api/agent"), {
      disableLogger: true,
      disableListenLog: true
    }).pipe(
      Layer.provide(SessionHost.layer({ server, conversations })),
      Layer.provide(NodeHttpServer.layer(() => node, { port: 0, host: "127.0.0.1" }))
    )
    const url = () => `http://127.0.0.1:${(node.address() as AddressInfo).port}/api/agent`
    await Effect.runPromise(
      Effect.provide(
        Effect.promise(() => converse(Wire.to(url()))),
        layer
      )
    )
    expect(histories.size).toBe(0)
  })
})
