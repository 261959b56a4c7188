/** Odd children. `programs/oddChild.mjs` has what each one does. */
import type { AnyClient } from "../support/clients.ts"
import type { Rows } from "../support/oddServer.ts"

/** Lists until that succeeds, allowing each try less time than the child needs to start. */
const impatiently = async (client: AnyClient): Promise<string> => {
  for (let tries = 0; tries < 100; tries++) {
    if (await client.list(200).catch(() => false)) return client.call()
  }
  return "no list succeeded"
}

export const stdio: Rows = {
  "nothing is odd": { child: "plain" },
  "it starts more slowly than a call allows": { child: "slowStart", use: impatiently },
  "it prints banners, blank lines and JSON logs": { child: "noisy" },
  "it logs each request as JSON on stdout": { child: "logsRequests" },
  "its lines end with CRLF": { child: "crlf" },
  "it writes a byte at a time": { child: "trickle" },
  "it fills stderr before each answer": { child: "loudStderr" },
  "it closes stderr": { child: "noStderr" },
  "it needs HOME and PATH": { child: "needsEnvironment" },
  "it exits on an unknown method": { child: "fragile" },
  "it ignores ids that are not 32-bit numbers": { child: "smallIds" },
  "its ids come back as strings": { child: "stringIds" },
  "it answers notifications with an error": { child: "answersNotifications" },
  "it waits for a ping before it answers initialize": { child: "pingsFirst" },
  "it answers with a batch of one": { child: "batch", official: "neither", hangs: true }
}
