// Preloaded into the suite, whose mock servers would otherwise listen on every interface.
const dns = require("node:dns")
const { isIP, Server } = require("node:net")

const listen = Server.prototype.listen
Server.prototype.listen = function (port, ...rest) {
  // Given a host, `listen` binds a tick later, but the suite reads the port at once. So the lookup is made immediate.
  const lookup = dns.lookup
  dns.lookup = (host, ...more) => {
    const family = isIP(host)
    const done = more.at(-1)
    return more[0]?.all ? done(null, [{ address: host, family }]) : done(null, host, family)
  }
  try {
    return listen.call(
      this,
      { port: Number(port), host: "127.0.0.1" },
      rest.find((each) => typeof each === "function")
    )
  } finally {
    dns.lookup = lookup
  }
}
