import { createInterface } from "node:readline"
import { answer } from "./protocol.js"

createInterface({ input: process.stdin }).on("line", (line) => {
  const reply = answer(JSON.parse(line))
  if (reply) process.stdout.write(`${reply}\n`)
})
