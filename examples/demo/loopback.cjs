// Preloaded into server-everything, which would otherwise listen on every interface.
const { Server } = require("node:net")

const listen = Server.prototype.listen
Server.prototype.listen = function (port, onListening) {
  return listen.call(this, { port: Number(port), host: "127.0.0.1" }, () => {
    onListening?.()
    process.send?.(this.address().port)
  })
}
process.on("disconnect", () => process.exit())
