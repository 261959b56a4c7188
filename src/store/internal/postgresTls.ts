/**
 * The TLS parameters of a PostgreSQL URL, read as libpq reads them. By itself the driver takes every mode for
 * `verify-full` against Node's own CAs, and ignores the files that the URL names.
 */
import { readFile } from "node:fs/promises"
import * as Net from "node:net"
import { Duplex } from "node:stream"
import * as Tls from "node:tls"
import { Effect } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { type Address, safeMessage } from "./driver.ts"

type Parameters = Readonly<Record<string, string | undefined>>

/** Options of the driver, which win over its own reading of the URL. */
interface TlsOptions {
  readonly ssl?: false | Tls.ConnectionOptions
  readonly stream?: () => Duplex
}

/** The protocol's `SSLRequest`, which a server answers with one byte: `S` if it has TLS, and `N` if not. */
const SSL_REQUEST = Buffer.from("0000000804d2162f", "hex")

const loadContext = async (parameters: Parameters): Promise<Tls.SecureContext> => {
  const { sslrootcert, sslcrl, sslcert, sslkey, sslpassword } = parameters
  const paths = [sslrootcert === "system" ? undefined : sslrootcert, sslcrl, sslcert, sslkey]
  const [ca, crl, cert, key] = await Promise.all(paths.map((path) => (path ? readFile(path) : undefined)))
  return Tls.createSecureContext({ ca, crl, cert, key, passphrase: sslpassword })
}

/** A public CA signs a certificate for anyone, so `verify-ca` without a CA of the user's checks the name too. */
const checksOf = (mode: string, { sslrootcert }: Parameters): Tls.ConnectionOptions => {
  if (mode === "verify-full") return {}
  if (sslrootcert) return { checkServerIdentity: () => undefined }
  return mode === "verify-ca" ? {} : { rejectUnauthorized: false }
}

/** A connection that is encrypted if the server has TLS. The driver can do this only with its default checks. */
const preferTls = (host: string, port: number, options: Tls.ConnectionOptions): Duplex => {
  let socket: Net.Socket = Net.connect({ host, port, noDelay: true })
  const stream = new Duplex({
    read: () => socket.resume(),
    write: (chunk, _, done) => socket.write(chunk, done),
    destroy: (error, done) => {
      socket.destroy()
      done(error)
    }
  })
  const follow = (): Net.Socket =>
    socket.on("error", (error) => stream.destroy(error)).on("close", () => stream.destroy())
  const begin = (): void => {
    socket.on("data", (chunk) => stream.push(chunk) || socket.pause())
    stream.uncork()
  }
  // The driver's first write may hold a secret, so it waits until the server's certificate has passed its checks.
  stream.cork()
  follow().write(SSL_REQUEST)
  socket.once("data", (answer) => {
    if (String(answer) === "N") return begin()
    if (String(answer) !== "S") return stream.destroy(new Error("The server refused the connection before TLS began"))
    socket = Tls.connect({ ...options, socket, host, ...(!Net.isIP(host) && { servername: host }) })
    follow().once("secureConnect", begin)
  })
  return stream
}

export const read = Effect.fnUntraced(function* ({
  url,
  secrets
}: Address): Effect.fn.Return<TlsOptions, InvalidConfig> {
  const parameters: Parameters = Object.fromEntries(url.searchParams)
  const { sslrootcert, sslcert } = parameters
  const refuse = (expected: string): InvalidConfig => Opt.invalid("SessionStore", "url", expected)
  const implied = sslrootcert === "system" ? "verify-full" : sslrootcert || sslcert ? "prefer" : "disable"
  const mode = parameters.sslmode ?? implied
  if (sslrootcert === "system" && mode !== "verify-full") {
    return yield* refuse("one with sslmode=verify-full, since it has sslrootcert=system")
  }
  const host = parameters.host ?? (url.hostname.replace(/^\[|\]$/g, "") || "localhost")
  const isUnixSocket = /^(\/|%2f)/i.test(host)
  if (mode === "disable" || isUnixSocket) return { ssl: false }

  const secureContext = yield* Effect.tryPromise({
    try: () => loadContext(parameters),
    catch: (error) => refuse(`one whose TLS files can be used (${safeMessage(error, secrets)})`)
  })
  const ssl = { secureContext, ...checksOf(mode, parameters) }
  // The driver refuses a mode that it does not know.
  if (mode !== "prefer" && mode !== "allow") return { ssl }
  return { ssl: false, stream: () => preferTls(host, Number(parameters.port ?? (url.port || 5432)), ssl) }
})
