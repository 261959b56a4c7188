/**
 * Runs the official conformance suite against the pool, from `dist/`: every client scenario that each revision
 * requires, and the optional ones that the pool supports. A failed check, a warning or a crash exits with 1.
 * The suite needs Node 22 or later.
 *
 *     npm run build && node test/conformance/client.ts [part of a scenario's name]
 */
import { here, runSuite } from "./suite.ts"

/**
 * Required by neither revision. The suite's other extensions are not run: DPoP needs a proof on each request, which
 * the pool does not send, and the enterprise and workload grants are a matter of the provider alone.
 */
const OPTIONAL = ["auth/client-credentials-basic", "auth/client-credentials-jwt", "json-schema-2020-12-preservation"]

await runSuite({
  side: "client",
  args: ["--command", `"${process.execPath}" "${here("client/program.js")}"`],
  optional: () => OPTIONAL
})
