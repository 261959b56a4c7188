/** Handlers that answer `input_required` and are called again with the answers, as revision 2026-07-28 has it. */
import { randomBytes } from "node:crypto"
import {
  CLIENT_CAPABILITIES_META_KEY,
  type ClientCapabilities,
  createRequestStateCodec,
  type InputRequest,
  type InputRequests,
  inputRequired,
  inputResponse,
  type McpServer,
  type ServerContext
} from "@modelcontextprotocol/server"
import { type AddTool, say, text } from "./content.ts"

/** Signs the number of the round that is being asked. */
const codec = createRequestStateCodec<number>({ key: randomBytes(32) })

export const requestState = { verify: codec.verify }

type Kind = { type: "string" } | { type: "boolean" }

const field = (message: string, name: string, kind: Kind = { type: "string" }): InputRequest =>
  inputRequired.elicit({
    message,
    requestedSchema: { type: "object", properties: { [name]: kind }, required: [name] }
  })

const sample = (prompt: string): InputRequest =>
  inputRequired.createMessage({ messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 })

const name = { user_name: field("What is your name?", "name") }
const capital = { capital_question: sample("What is the capital of France?") }
const roots = { client_roots: inputRequired.listRoots() }
const confirmation = { confirm: field("Please confirm", "ok", { type: "boolean" }) }

/** The answers as JSON, if there is one to every question. */
const answersTo = ({ mcpReq }: ServerContext, questions: InputRequests): string | undefined => {
  const answers = Object.keys(questions).map((key) => inputResponse(mcpReq.inputResponses, key))
  return answers.some(({ kind }) => kind === "missing") ? undefined : JSON.stringify(answers)
}

const ask = (inputRequests: InputRequests) => (context: ServerContext) => {
  const answers = answersTo(context, inputRequests)
  return answers ? say(answers) : inputRequired({ inputRequests })
}

const askInRounds =
  (...rounds: Array<InputRequests>) =>
  async (context: ServerContext) => {
    const asked = context.mcpReq.requestState<number>()
    const answers = asked === undefined ? undefined : answersTo(context, rounds[asked]!)
    const round = (asked ?? 0) + (answers ? 1 : 0)
    const inputRequests = rounds[round]
    if (!inputRequests) return say(`state-ok: ${answers}`)
    return inputRequired({ inputRequests, requestState: await codec.mint(round) })
  }

const askWhatItCan = (context: ServerContext) => {
  const envelope: Record<string, unknown> = context.mcpReq.envelope ?? {}
  const { elicitation, sampling } = (envelope[CLIENT_CAPABILITIES_META_KEY] ?? {}) as ClientCapabilities
  return ask({ ...(elicitation && name), ...(sampling && capital) })(context)
}

export const addRounds = (server: McpServer, add: AddTool): void => {
  const prefix = "test_input_required_result"
  add(`${prefix}_elicitation`, ask(name))
  add(`${prefix}_sampling`, ask(capital))
  add(`${prefix}_list_roots`, ask(roots))
  add(`${prefix}_capabilities`, askWhatItCan)
  add(`${prefix}_request_state`, askInRounds(confirmation))
  add(`${prefix}_tampered_state`, askInRounds(confirmation))
  add(`${prefix}_multiple_inputs`, askInRounds({ ...name, greeting: sample("Generate a greeting"), ...roots }))
  add(
    `${prefix}_multi_round`,
    askInRounds(
      { step1: field("Step 1: What is your name?", "name") },
      { step2: field("Step 2: What is your favorite color?", "color") }
    )
  )
  add("test_missing_capability", ask(capital))
  add("test_streaming_elicitation", ask(name))

  server.registerPrompt(`${prefix}_prompt`, { description: "Asks for its context" }, (context) => {
    const inputRequests = { user_context: field("What context should the prompt use?", "context") }
    const answers = answersTo(context as ServerContext, inputRequests)
    return answers ? { messages: [{ role: "user", content: text(answers) }] } : inputRequired({ inputRequests })
  })
}
