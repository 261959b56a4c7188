import { areLeftOut } from "../../support/outsidePrograms.ts"

const FRONTS = ["http", "stdio"] as const

/**
 * Each kind of server behind each of the proxy's fronts. Every case starts a proxy, so `npm test` takes each server behind
 * only one of them, in turn, and leaves the rest to `npm run test:all`.
 */
export const behindEachFront = <Server extends object>(servers: ReadonlyArray<Server>) =>
  FRONTS.flatMap((front, turn) =>
    servers.filter((_, at) => !areLeftOut() || at % FRONTS.length === turn).map((server) => ({ front, ...server }))
  )
