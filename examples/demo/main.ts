/** `npm run demo`. Everything runs on loopback, with no account or key. */
import { hostDemo } from "./host.ts"
import { poolDemo } from "./pool.ts"

await poolDemo()
console.log()
await hostDemo()
