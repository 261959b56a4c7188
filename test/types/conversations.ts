/** `Conversations.make` types its callbacks and `current`. `types.test.ts` type-checks this file. */
import { Effect, Schema, type Scope } from "effect"
import * as Promises from "mcp-sessions/promise"
import { AgentServer, type Conversation, Conversations, SessionHost } from "mcp-sessions/server"
import { same } from "../releases/programs/types/same.ts"
import { Audit, Files, needs, Screen } from "./services.ts"

interface Browser {
  readonly visit: (url: string) => string
}
declare const launch: (folder: string) => Browser

const data = Schema.Struct({ folder: Schema.String, since: Schema.Date })
type Data = typeof data.Type

const Browsers = Conversations.make({
  data,
  create: ({ id }) => Files.useSync(({ uri }) => ({ folder: `${uri}/${id}`, since: new Date() })),
  open: ({ data }) => Effect.acquireRelease(Effect.as(Screen, launch(data.folder)), () => Effect.void),
  delete: (orphan) => {
    same<typeof orphan.data, Data | undefined>(true)
    return Effect.asVoid(Audit)
  }
})

same<Effect.Success<typeof Browsers.current>, Conversations.Current<Data, Browser>>(true)
needs<never>()(Browsers.current, true)

const server = AgentServer.make({
  name: "browser",
  run: ({ request }) => Effect.map(Browsers.current, ({ value }) => value.visit(request))
})
const Host = SessionHost.make({ server, conversations: Browsers })
needs<Files | Screen | Audit | Scope.Scope>()(Host, true)

/** The scope of `open` is the host's business, with or without `make`. */
const open = () => Effect.acquireRelease(Effect.asVoid(Screen), () => Effect.void)
export const scoped: Conversations<Screen> = Conversations.make({ open })
export const plain: Conversations<Screen> = { open }
needs<Screen | Scope.Scope>()(SessionHost.make({ server, conversations: { open } }), true)

const Untyped = Conversations.make({ create: () => Effect.void })
same<Effect.Success<typeof Untyped.current>, Conversations.Current<Conversation["data"], undefined>>(true)

// @ts-expect-error `create` must give what the schema describes.
Conversations.make({ data, create: () => Effect.succeed({ folder: 1 }) })
// @ts-expect-error `delete` may get no data.
Conversations.make({ data, delete: ({ data }) => Effect.log(data.folder) })

const browsers = Promises.Conversations.make({
  data,
  create: async ({ id }) => ({ folder: id, since: new Date() }),
  open: async ({ data }) => launch(data.folder),
  close: ({ value, data }) => value.visit(data.folder)
})
same<ReturnType<typeof browsers.current>, Conversations.Current<Data, Browser>>(true)
void Promises.createSessionHost({ server, conversations: browsers })
void Promises.createSessionHost({
  server,
  conversations: { open: async ({ id }) => launch(id), close: ({ value }) => value.visit("about:blank") }
})
// @ts-expect-error A misspelt callback is named.
void Promises.createSessionHost({ server, conversations: { opn: () => 1 } })

/** What was written for the first release. */
export const stub: Conversation = { id: "a", principal: undefined, data: undefined }
export const released: Conversations<Audit> = { create: () => Audit, delete: ({ data }) => Effect.log(data) }
export const create = (conversation: Omit<Conversation, "data">) => released.create?.(conversation)
export const remove = (options: Promises.SessionHost.Options, signal: AbortSignal) =>
  options.conversations?.delete?.({ ...stub, signal })
