/** One client of a framework. Its id says all that there is to know of it, so one that never closes leaves nothing. */
import { randomUUID } from "node:crypto"
import { Predicate } from "effect"

/** The server's requests that a client may answer, by the name of their capability and of their handler. */
export const QUESTIONS = {
  elicitation: "elicitation/create",
  sampling: "sampling/createMessage",
  roots: "roots/list"
} as const

export type Question = keyof typeof QUESTIONS

export interface Peer {
  readonly id: string
  readonly answers: ReadonlyArray<Question>
}

const NAMES = Object.keys(QUESTIONS) as ReadonlyArray<Question>

/** A client unlike any other, with the capabilities that it declared in `initialize`. */
export const makePeer = (capabilities?: unknown): Peer => {
  const answers = NAMES.filter((name) => Predicate.isObject(capabilities) && Predicate.isObject(capabilities[name]))
  return { id: [`pooled-${randomUUID()}`, ...answers].join("."), answers }
}

/** The client with this id, if `makePeer` made it. */
export const readPeer = (id: string | null): Peer | undefined =>
  id && /^pooled-[\da-f-]{36}(\.[a-z]{1,16}){0,3}$/.test(id)
    ? { id, answers: NAMES.filter((name) => id.includes(`.${name}`)) }
    : undefined
