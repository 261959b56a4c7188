// Preloaded into each proxy. It keeps the proxy's servers on loopback, and tells the parent its port and its usage.
const { Server } = require("node:net")

const listen = Server.prototype.listen
Server.prototype.listen = function (...args) {
  return listen.call(this, { port: 0, host: "127.0.0.1", backlog: 4096 }, () => {
    args.find((each) => typeof each === "function")?.()
    process.send({ port: this.address().port })
  })
}
process.on("message", () => {
  const { user, system } = process.cpuUsage()
  process.send({ cpu: user + system, rss: process.memoryUsage.rss() })
})
process.on("disconnect", () => process.exit())
