/** `npm run demo`. Everything runs on loopback, with no account or key. */
import { hostDemo } from "./host.ts"
import { poolDemo } from "./pool.ts"
import { proxyDemo } from "./proxy.ts"

await proxyDemo()
console.log()
await poolDemo()
console.log()
await hostDemo()
