import { setImmediate as turn } from "node:timers/promises"
import { expect, it } from "vitest"
import { batched } from "../../src/transport/internal/http/batching.ts"
import type { WireSink } from "../../src/transport/internal/http/wire.ts"

const setUp = () => {
  const log: Array<string> = []
  const sockets: Array<WireSink> = []
  const stopped = new Set<WireSink>()
  const wire = batched(
    (_, sink) => {
      sockets.push(sink)
      return () => void stopped.add(sink)
    },
    (defect) => log.push(`defect ${defect}`)
  )
  const start = (name: string, throwsAt?: string) => {
    const note = (event: string): void => {
      log.push(`${name} ${event}`)
      if (event === throwsAt) throw new Error(name)
    }
    const abandon = wire(
      { method: "POST", path: "/", headers: {}, body: "" },
      {
        onSent: () => note("sent"),
        onHead: () => note("head"),
        onData: () => note("data"),
        onEnd: () => note("end"),
        onError: () => note("error")
      }
    )
    return { socket: sockets.at(-1)!, abandon }
  }
  return { log, stopped, start }
}

const chunk = Buffer.from("x")

it("a write is reported at once, and the rest after the event loop's reads, in the order in which it was read", async () => {
  const { log, start } = setUp()
  const [a, b] = [start("a").socket, start("b").socket]
  a.onSent()
  a.onHead(200, {})
  b.onData(chunk)
  a.onEnd()
  b.onError(new Error("cut"))
  expect(log).toEqual(["a sent"])
  await turn()
  expect(log).toEqual(["a sent", "a head", "b data", "a end", "b error"])
})

it("a request that is abandoned hears nothing that was still waiting", async () => {
  const { log, stopped, start } = setUp()
  const { socket, abandon } = start("a")
  socket.onHead(200, {})
  socket.onEnd()
  abandon()
  expect(stopped).toContain(socket)
  await turn()
  expect(log).toEqual([])
})

it("a sink that throws fails only its own request", async () => {
  const { log, stopped, start } = setUp()
  const sockets = [start("a", "data"), start("b", "end"), start("c")].map(({ socket }) => socket)
  for (const socket of sockets) {
    socket.onData(chunk)
    socket.onEnd()
  }
  await turn()
  expect(log).toEqual(["a data", "a error", "b data", "b end", "defect Error: b", "c data", "c end"])
  expect(stopped).toContain(sockets[0])
})
