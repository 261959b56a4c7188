/** Answers the questions of one task in revision 2026-07-28, where each poll lists those that are still open. */
import { Effect, Exit, type Fiber, Predicate } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { OutcomeUnknown } from "../../../transport/Failures.ts"
import { answerInputRequest } from "../call/inputRequests.ts"
import type { Attempt } from "../call/model.ts"

/** The questions of one task that are put to handlers at a time. */
const MAX_OPEN = 16

/** A handler runs once for each question, beside the polling, and is interrupted when its question is withdrawn. */
export class TaskQuestions {
  private readonly attempt: Attempt
  private readonly onAnswer: () => void
  private readonly handlers = new Map<string, Fiber.Fiber<Params, OutcomeUnknown>>()

  constructor(attempt: Attempt, onAnswer: () => void) {
    this.attempt = attempt
    this.onAnswer = onAnswer
  }

  /** Takes a poll's `inputRequests`, and gives the answers that are ready. Handlers are children of the calling fiber. */
  answersTo(inputRequests: unknown): Effect.Effect<Array<readonly [key: string, answer: Params]>, OutcomeUnknown> {
    const open = new Map(Object.entries(Predicate.isObject(inputRequests) ? inputRequests : {}).slice(0, MAX_OPEN))
    return Effect.gen({ self: this }, function* () {
      for (const [key, fiber] of this.handlers) if (!open.has(key) && this.handlers.delete(key)) fiber.interruptUnsafe()
      const answers: Array<readonly [string, Params]> = []
      for (const [key, question] of open) {
        const exit = (this.handlers.get(key) ?? (yield* this.start(key, question))).pollUnsafe()
        if (exit) answers.push([key, yield* exit])
      }
      return answers
    })
  }

  private start(key: string, question: unknown): Effect.Effect<Fiber.Fiber<Params, OutcomeUnknown>> {
    const answer = answerInputRequest(this.attempt, question, "the task waits")
    return Effect.map(Effect.forkChild(answer), (fiber) => {
      this.handlers.set(key, fiber)
      fiber.addObserver((exit) => Exit.hasInterrupts(exit) || this.onAnswer())
      return fiber
    })
  }
}
