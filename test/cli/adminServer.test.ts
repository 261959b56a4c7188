import { type IncomingMessage, request } from "node:http"
import { text } from "node:stream/consumers"
import { expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Metric, Scope } from "effect"
import { type AdminOptions, serveAdmin } from "../../src/cli/internal/admin/adminServer.ts"
import { sampleStatus } from "./support/sampleStatus.ts"

const serve = (options?: Partial<AdminOptions>) =>
  serveAdmin({
    host: "127.0.0.1",
    port: 0,
    token: undefined,
    allowedHosts: undefined,
    status: Effect.succeed(sampleStatus()),
    ...options
  })

/** `fetch` would neither send a `Host` of ours nor leave a path as it is. */
const ask = (url: string, path: string, headers: Record<string, string> = {}, method = "GET") =>
  Effect.tryPromise(async () => {
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      request(url, { path, method, headers, agent: false }, resolve).on("error", reject).end()
    )
    return { status: response.statusCode, headers: response.headers, body: await text(response) }
  })

const basic = (credentials: string) => `Basic ${Buffer.from(credentials).toString("base64")}`

it.effect("serves the page, the status and the metrics, and nothing else", () =>
  Effect.gen(function* () {
    const { url } = yield* serve()
    yield* Metric.update(Metric.counter("admin_test_total"), 3)
    const page = yield* ask(url, "/")
    expect(page.headers["content-type"]).toBe("text/html; charset=utf-8")
    expect(page.headers["content-security-policy"]).toContain("default-src 'none'")
    expect(JSON.parse((yield* ask(url, "/status?any=query")).body)).toEqual(sampleStatus())
    expect((yield* ask(url, "/metrics")).body).toContain("admin_test_total 3")
    for (const path of ["/mcp", "/../adminServer.ts", "/%2e%2e/access.ts", "//", "/constructor"]) {
      expect((yield* ask(url, path)).status, path).toBe(404)
    }
  })
)

it.effect("answers GET and HEAD only", () =>
  Effect.gen(function* () {
    const { url } = yield* serve()
    const { body } = yield* ask(url, "/status")
    const head = yield* ask(url, "/status", {}, "HEAD")
    expect(head).toMatchObject({ status: 200, body: "", headers: { "content-length": `${body.length}` } })
    for (const method of ["POST", "PUT", "DELETE", "OPTIONS"]) {
      expect(yield* ask(url, "/status", {}, method)).toMatchObject({ status: 405, headers: { allow: "GET, HEAD" } })
    }
  })
)

it.effect("on loopback refuses a Host that is not its own, before it asks for the token", () =>
  Effect.gen(function* () {
    const { url } = yield* serve({ token: "secret" })
    for (const host of ["localhost", "LOCALHOST:1", "127.0.0.1:1", "[::1]:1"]) {
      expect((yield* ask(url, "/", { host })).status, host).toBe(401)
    }
    for (const host of ["rebound.example", "localhost.example:1"]) {
      expect((yield* ask(url, "/", { host })).status, host).toBe(403)
    }
    const named = yield* serve({ allowedHosts: ["status.example"] })
    expect((yield* ask(named.url, "/", { host: "status.example:443" })).status).toBe(200)
    expect((yield* ask(named.url, "/")).status).toBe(403)
  })
)

it.effect("with a token, takes it as a Bearer token or as a password, and in no other way", () =>
  Effect.gen(function* () {
    const { url } = yield* serve({ token: "se:cret" })
    for (const path of ["/", "/status", "/metrics", "/missing", "/status?token=se:cret"]) {
      const { status, headers } = yield* ask(url, path)
      expect([status, headers["www-authenticate"]], path).toEqual([401, expect.stringMatching(/^Basic .*, Bearer$/)])
    }
    for (const authorization of ["Bearer se:cret", "bearer se:cret", basic("anyone:se:cret"), basic(":se:cret")]) {
      expect((yield* ask(url, "/status", { authorization })).status, authorization).toBe(200)
    }
    for (const authorization of ["Bearer se:cre", "Bearer", "se:cret", basic("se:cret"), basic("se"), "Basic !"]) {
      expect((yield* ask(url, "/status", { authorization })).status, authorization).toBe(401)
    }
  })
)

it.effect("names a taken port, and the cure", () =>
  Effect.gen(function* () {
    const port = Number(new URL((yield* serve()).url).port)
    expect((yield* Effect.flip(serve({ port }))).message).toBe(
      `Cannot serve the status page on 127.0.0.1:${port}: the port is taken. Choose another with --admin.`
    )
  })
)

it.effect("answers 500 when the status cannot be read, without the reason", () =>
  Effect.gen(function* () {
    const { url } = yield* serve({ status: Effect.die(new Error("private")) })
    expect(yield* ask(url, "/status")).toMatchObject({ status: 500, body: expect.not.stringContaining("private") })
  })
)

it.effect("closes with its scope, even under a request that is not answered yet", () =>
  Effect.gen(function* () {
    const scope = yield* Scope.make()
    const asked = yield* Deferred.make<void>()
    const status = Effect.andThen(Deferred.succeed(asked, undefined), Effect.never)
    const { url } = yield* Scope.provide(serve({ status }), scope)
    const pending = yield* Effect.forkChild(Effect.flip(ask(url, "/status")))
    yield* Deferred.await(asked)
    yield* Scope.close(scope, Exit.void)
    expect((yield* Fiber.join(pending)).cause).toMatchObject({ code: "ECONNRESET" })
    expect((yield* Effect.flip(ask(url, "/"))).cause).toMatchObject({ code: "ECONNREFUSED" })
  })
)
