import type { ServerStatus, Status } from "../../../src/proxy/status.ts"

export const NOW = Date.UTC(2026, 5, 1, 12)

export const server = (name: string, overrides?: Partial<ServerStatus>): ServerStatus => ({
  name,
  address: `http://127.0.0.1:3001/${name}`,
  state: "up",
  since: NOW - 600_000,
  sessions: 1,
  ...overrides
})

/** The status of a proxy with one healthy server and no traffic, unless `overrides` say otherwise. */
export const sampleStatus = (overrides?: Partial<Status>): Status => ({
  now: NOW,
  startedAt: NOW - 3_600_000,
  mode: "session",
  isDraining: false,
  clients: 1,
  sessions: { open: 1, busy: 0, waiting: 0, capacity: 64 },
  servers: [server("files")],
  totals: { calls: 0, heals: 0, failures: 0 },
  history: { stepMillis: 10_000, steps: [] },
  events: [],
  ...overrides
})
