import { BaseAgent, createEvent, type Event, type InvocationContext } from "@google/adk"

/** Stands in for an `LlmAgent`, with no model or key: it repeats all that the user has said in this ADK session. */
export class EchoAgent extends BaseAgent {
  protected async *runAsyncImpl({ invocationId, session }: InvocationContext): AsyncGenerator<Event, void, void> {
    const said = session.events
      .filter(({ author }) => author === "user")
      .map(({ content }) => content?.parts?.[0]?.text)
    yield createEvent({
      invocationId,
      author: this.name,
      content: { role: "model", parts: [{ text: said.join(", ") }] }
    })
  }

  protected runLiveImpl(context: InvocationContext): AsyncGenerator<Event, void, void> {
    return this.runAsyncImpl(context)
  }
}
