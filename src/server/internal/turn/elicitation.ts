/** A turn's `elicit`: what is checked before a question and after its answer, in either era. */
import { randomUUID } from "node:crypto"
import { type ElicitResult, type JsonSchemaType, specTypeSchemas } from "@modelcontextprotocol/server"
import { CfWorkerJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker"
import { Deferred, Effect, Predicate, Semaphore } from "effect"
import { ElicitationError } from "../../ElicitationError.ts"
import type { Question, Turn } from "../../Turn.ts"
import { whenAborted } from "../failures.ts"
import type { Ask, LegacyEra, TurnCaller } from "./caller.ts"

export const ELICIT = "elicitation/create"

/** How long a client has for one question. A person answers it. */
export const ANSWER_TIMEOUT = 600_000

const messages = {
  unsupported: "The client cannot be asked this kind of question.",
  failed: "The client gave no valid answer to a question.",
  timeout: "The client did not answer a question in time.",
  capacity: "The server is waiting for too many answers to ask another question.",
  cancelled: "The turn ended before its question was answered."
}

export const noAnswer = (reason: ElicitationError["reason"], cause?: unknown): Effect.Effect<never, ElicitationError> =>
  Effect.failSync(() => new ElicitationError({ reason, message: messages[reason], cause }))

/** The SDK's default validator keeps every schema that it is given, and each question may have a new one. */
const validator = new CfWorkerJsonSchemaValidator()

/** A capability that names no mode dates from before there were modes, and means forms. */
const supports = (declared: unknown, { mode = "form" }: Question): boolean =>
  Predicate.isObject(declared) && (declared[mode] !== undefined || (mode === "form" && declared.url === undefined))

/** Revision 2025-11-25 requires an id with a URL. */
export const withId = (question: Question): Question & { readonly elicitationId?: string } =>
  question?.mode === "url" ? { elicitationId: randomUUID(), ...question } : question

const checkQuestion = (question: Question): Effect.Effect<void> => {
  const { issues } = specTypeSchemas.ElicitRequestParams["~standard"].validate(withId(question))
  const expected = 'a message, and either a flat requestedSchema or mode: "url" and a url'
  return issues ? Effect.die(new TypeError(`elicit needs ${expected}.`, { cause: issues })) : Effect.void
}

const checkAnswer = (question: Question, given: unknown): Effect.Effect<ElicitResult, ElicitationError> => {
  const parsed = specTypeSchemas.ElicitResult["~standard"].validate(given)
  if (parsed.issues) return noAnswer("failed", parsed.issues)
  const { content = {}, ...answer } = parsed.value
  if (question.mode === "url" || answer.action !== "accept") return Effect.succeed(answer)
  // The validator writes to the schema, which may be frozen.
  const schema = structuredClone(question.requestedSchema) as JsonSchemaType
  const { valid, errorMessage } = validator.getValidator(schema)(content)
  return valid ? Effect.succeed({ ...answer, content }) : noAnswer("failed", errorMessage)
}

/** Waits for the reply to a question that was sent, for as long as a person may take. */
export const awaitAnswer = (reply: Effect.Effect<unknown, unknown>): ReturnType<Ask> =>
  Effect.catch(reply, (error) => noAnswer("failed", error)).pipe(
    Effect.timeoutOrElse({ duration: ANSWER_TIMEOUT, orElse: () => noAnswer("timeout") })
  )

/** Asks on the stream of the caller's request. A client that has dropped that stream is not waited for. */
export const askByRequest = ({ request }: TurnCaller, { send }: LegacyEra): Ask => {
  let left: Deferred.Deferred<never, ElicitationError> | undefined
  const whenLeft = (): Effect.Effect<never, ElicitationError> => {
    if (!left) {
      const created = Deferred.makeUnsafe<never, ElicitationError>()
      request?.http?.onGone(() => Deferred.doneUnsafe(created, noAnswer("failed", "The client dropped the call.")))
      left = created
    }
    return Deferred.await(left)
  }
  return (question) =>
    Effect.raceFirst(awaitAnswer(Effect.suspend(() => send({ method: ELICIT, params: withId(question) }))), whenLeft())
}

/** The questions of one turn. They are asked `atOnce` at a time, and none outlasts the turn. */
export class TurnQuestions {
  private readonly lock: Semaphore.Semaphore
  private readonly ended = Deferred.makeUnsafe<void>()
  private readonly declared: unknown
  private readonly ask: Ask
  private readonly signal: AbortSignal

  constructor(declared: unknown, ask: Ask, signal: AbortSignal, atOnce = 1) {
    this.lock = Semaphore.makeUnsafe(atOnce)
    this.declared = declared
    this.ask = ask
    this.signal = signal
  }

  readonly elicit: Turn["elicit"] = (question) =>
    Effect.suspend(() => Effect.andThen(checkQuestion(question), () => this.put(question)))

  get end(): Effect.Effect<unknown> {
    return Deferred.succeed(this.ended, undefined)
  }

  private put(question: Question): Effect.Effect<ElicitResult, ElicitationError> {
    const { signal, ended } = this
    if (!supports(this.declared, question)) return noAnswer("unsupported")
    if (signal.aborted || Deferred.isDoneUnsafe(ended)) return noAnswer("cancelled")
    const asked = this.lock.withPermit(Effect.suspend(() => this.ask(question)))
    // The yield lets an abort interrupt the agent first, so that it does not take this failure for a cue to go on.
    const aborted = Effect.andThen(Effect.ignore(whenAborted(signal)), Effect.yieldNow)
    const cancelled = Effect.andThen(Effect.raceFirst(aborted, Deferred.await(ended)), noAnswer("cancelled"))
    return Effect.flatMap(Effect.raceFirst(asked, cancelled), (answer) => checkAnswer(question, answer))
  }
}
