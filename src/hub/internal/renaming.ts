/** Puts merged names and URIs into what a server sends. Members of an unexpected shape are left as they are. Pure. */
import { Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import type { Params } from "../../protocol/messages.ts"
import { joinName, mergedName, mergedUri, type Names } from "./names.ts"

type Rename = (value: unknown, names: Names) => unknown

const text =
  (rename: (names: Names, own: string) => string): Rename =>
  (value, names) =>
    Predicate.isString(value) ? rename(names, value) : value

const each =
  (rename: Rename): Rename =>
  (value, names) =>
    Array.isArray(value) ? value.map((item) => rename(item, names)) : value

/** Renames the named members of an object. */
const members = (renames: Readonly<Record<string, Rename>>): Rename => {
  const entries = Object.entries(renames)
  return (value, names) => {
    if (!Predicate.isObject(value)) return value
    let renamed = value
    for (const [member, rename] of entries) {
      const own = value[member]
      if (own !== undefined) renamed = { ...renamed, [member]: rename(own, names) }
    }
    return renamed
  }
}

const name = text(mergedName)
const uri = text(mergedUri)
const taskId = text(joinName)
const task = members({ taskId })

const _meta = members({
  ui: members({ resourceUri: uri }),
  "ui/resourceUri": uri,
  "openai/outputTemplate": uri,
  "io.modelcontextprotocol/related-task": task
})

const block = members({ uri, resource: members({ uri }) })
const toolResult = { content: each(block), _meta }

const result = members({
  ...toolResult,
  contents: each(members({ uri })),
  messages: each(members({ content: block })),
  task,
  taskId,
  // That of a task which has ended, in revision 2026-07-28.
  result: members(toolResult)
})

/** By the member of a list's page that holds its items. */
const ITEMS: Readonly<Record<string, Rename>> = {
  tools: members({ name, _meta }),
  prompts: members({ name }),
  resources: members({ uri }),
  resourceTemplates: members({ uriTemplate: uri })
}

const notification = members({ params: members({ uri, taskId, _meta, result: members(toolResult) }) })

export const renameResult = (names: Names, given: Params): Params => result(given, names) as Params

export const renameItem = (names: Names, field: string, item: Params): Params => ITEMS[field]?.(item, names) as Params

export const renameNotification = (names: Names, given: Session.Notification): Session.Notification =>
  notification(given, names) as Session.Notification
