/** The host of `payments.ts` in a process of its own. It prints its URL. */
import { startPayments } from "./payments.ts"

console.log((await startPayments(JSON.parse(process.argv[2]!))).url)
process.stdin.on("end", () => process.exit()).resume()
