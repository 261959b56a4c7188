/**
 * The parts of undici that a request needs, from their own files. Its index also loads `fetch`, WebSocket, caches and
 * mocks, which would be a fifth of a program's start. A minor release may move these files, so `package.json` allows only
 * patches.
 */
import type * as Undici from "undici"
// @ts-expect-error: only the index has types.
import api from "undici/lib/api/index.js"
// @ts-expect-error
import connect from "undici/lib/core/connect.js"
// @ts-expect-error
import util from "undici/lib/core/util.js"
// @ts-expect-error
import client from "undici/lib/dispatcher/client.js"
// @ts-expect-error
import Dispatcher from "undici/lib/dispatcher/dispatcher.js"
// @ts-expect-error
import global from "undici/lib/global.js"

// `global.js` may have installed the process's dispatcher, on which others call `request`. The index adds it like this.
Object.assign(Dispatcher.prototype, api)

export type Client = Undici.Client
export const Client: typeof Undici.Client = client
export const buildConnector: typeof Undici.buildConnector = connect
export const getGlobalDispatcher: typeof Undici.getGlobalDispatcher = global.getGlobalDispatcher
export const parseHeaders: typeof Undici.util.parseHeaders = util.parseHeaders
