/**
 * The parts of undici that a request needs, from their own files. Its index also loads `fetch`, WebSocket, caches and
 * mocks, which would be a fifth of a program's start. A minor release may move these files, so `package.json` allows only
 * patches.
 */
import type * as Undici from "undici"
// @ts-expect-error: only the index has types.
import connect from "undici/lib/core/connect.js"
// @ts-expect-error
import util from "undici/lib/core/util.js"
// @ts-expect-error
import client from "undici/lib/dispatcher/client.js"

export type Client = Undici.Client
export const Client: typeof Undici.Client = client
export const buildConnector: typeof Undici.buildConnector = connect
export const parseHeaders: typeof Undici.util.parseHeaders = util.parseHeaders
