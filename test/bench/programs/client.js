/** One contender, alone in a process so that the process's CPU time and heap are its own. */
import { setTimeout as sleep } from "node:timers/promises"
import { contenders } from "./contenders.js"
import { serve } from "./serve.js"

const OPENERS = 16

const clients = new Map()
let sequence = 0

const check = ({ args }, { content: [{ text }] }) => {
  if (args.bytes ? text.length !== args.bytes : text !== args.text) throw new Error("A call got the wrong result")
}

serve({
  connect: async ({ url, options }) => void clients.set(url, await contenders[process.argv[2]](url, options)),

  /** Opens the sessions of the users numbered `from` up to `to`. */
  open: async ({ url, from = 0, to }) => {
    let user = from
    const opener = async () => {
      while (user < to) await clients.get(url).open(`user-${user++}`)
    }
    await Promise.all(Array.from({ length: OPENERS }, opener))
  },

  /** Makes `calls` calls, or calls for `millis`, as each of `users` in turn. Gives microseconds per call. */
  run: async ({ url, callers, calls = Infinity, millis = Infinity, users = 1, bytes }) => {
    let made = 0
    const started = performance.now()
    const next = () => {
      if (made >= calls || performance.now() - started >= millis) return undefined
      made++
      const user = `user-${sequence++ % users}`
      return bytes
        ? { user, name: "blob", args: { bytes } }
        : { user, name: "echo", args: { text: `call ${sequence}` } }
    }
    const before = process.cpuUsage()
    await clients.get(url).drive(callers, next, check)
    const { user, system } = process.cpuUsage(before)
    return { cpu: (user + system) / made, wall: ((performance.now() - started) * 1000) / made }
  },

  /** Bytes in use. The pauses let finalizers run, and release what they held. */
  heap: async () => {
    for (let pass = 0; pass < 3; pass++) {
      await sleep(50)
      globalThis.gc()
    }
    return process.memoryUsage().heapUsed
  }
})
