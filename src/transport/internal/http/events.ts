/** What a server-sent event means to an MCP client. */
import type { EventSourceMessage } from "eventsource-parser"
import { FIELD_VALUE } from "../../../protocol/headers.ts"
import { type Message, parseMessages } from "../../../protocol/messages.ts"

const MAX_EVENT_ID = 4096

export const isMessageEvent = ({ data, event = "message" }: EventSourceMessage): boolean =>
  data !== "" && event === "message"

export const messagesOf = (event: EventSourceMessage): ReadonlyArray<Message> =>
  isMessageEvent(event) ? parseMessages(event.data) : []

/** The event's id, if a `Last-Event-ID` header can carry it. */
export const eventIdOf = ({ id }: EventSourceMessage): string | undefined =>
  id && id.length <= MAX_EVENT_ID && FIELD_VALUE.test(id) ? id : undefined
