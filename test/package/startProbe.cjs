/** Preloaded into a program. At its exit, writes the URL of every script that it has loaded to stderr, as JSON. */
const { writeSync } = require("node:fs")
const { Session } = require("node:inspector")

const urls = new Set()
const session = new Session()
session.connect()
session.on("Debugger.scriptParsed", ({ params }) => urls.add(params.url))
session.post("Debugger.enable")
process.on("exit", () => writeSync(2, JSON.stringify([...urls])))
