/** Each marked line is an error, whose message must name the word after "names". `types.test.ts` checks that. */
import { Config } from "effect"
import { type Endpoint, type Session, SessionPool } from "mcp-sessions"
import { createSessionPool } from "mcp-sessions/promise"
import { FakeServer } from "mcp-sessions/testing"

declare const endpoint: Endpoint
declare const session: Session

const roots = () => ({ roots: [] })
const inVariable = { endpoint, capacty: 1 }

void SessionPool.make({ endpoint, capacty: 1 }) // names capacty
void SessionPool.layer({ endpoint, onOpen: ({ session }) => session.ping(), idleTimeout: 1 }) // names idleTimeout
void SessionPool.layerConfig({ endpoint, capacty: Config.Int("CAPACITY") }) // names capacty
void SessionPool.layer({ endpoint, retries: undefined }) // names retries
void SessionPool.make(inVariable) // names capacty
void SessionPool.layerConfig(inVariable) // names capacty
void SessionPool.make({ endpoint, handlers: { root: roots } }) // names root
void SessionPool.layer({ endpoint, handlers: { roots, elicit: roots } }) // names elicit
void SessionPool.layerConfig({ endpoint, handlers: { roots, elicit: roots } }) // names elicit
void createSessionPool({ endpoint, capacty: 1 }) // names capacty
void session.listTools({ timeot: 1 }) // names timeot
void session.callTool("a", {}, { idempotant: true }) // names idempotant
void session.ping({ handlers: { roots, elicit: roots } }) // names elicit
void FakeServer.make({ tool: {} }) // names tool
