/** Runs the top level of a sample from the docs, and then the effect that it exports as `program`, if any. */
import { pathToFileURL } from "node:url"
import { Effect } from "effect"

const { program } = await import(pathToFileURL(process.argv[2]!).href)
if (program) await Effect.runPromise(program)
console.log("The sample has run.")
// A sample that listens would never exit.
process.exit()
