/** The process groups of children. They do not share the program's signals, so they are killed when it ends. */
import type { ChildProcess } from "node:child_process"
import spawn from "cross-spawn"

export const hasGroups = process.platform !== "win32"

/**
 * The signals that end a program with no handler. None ends the first process of a container, and on Windows children
 * share the console and its Ctrl-C.
 */
const FATAL_SIGNALS: ReadonlyArray<NodeJS.Signals> =
  hasGroups && process.pid !== 1 ? ["SIGINT", "SIGHUP", "SIGTERM", "SIGQUIT"] : []
/** How long children have between SIGTERM and SIGKILL, when a signal ends the program. */
const LAST_MOMENT = 200

/** Groups that have not been killed yet. The listeners on `process` are set exactly while there are any. */
const alive = new Set<ChildProcess>()

export const isGroupAlive = (child: ChildProcess): boolean => alive.has(child)

export const signalGroup = ({ pid, exitCode, signalCode }: ChildProcess, name: NodeJS.Signals): void => {
  if (pid === undefined) return
  try {
    if (hasGroups) process.kill(-pid, name)
    // Windows soon gives the id of a process that has exited to another.
    else if (exitCode === null && signalCode === null) spawn.sync("taskkill", ["/pid", String(pid), "/T", "/F"])
  } catch {
    // The group is empty already.
  }
}

export const adoptGroup = (child: ChildProcess): void => {
  alive.add(child)
  if (alive.size > 1) return
  process.on("exit", killAll)
  FATAL_SIGNALS.forEach(listenFor)
}

/** Kills a group only once: afterwards its process id may belong to another program. */
export const killGroup = (child: ChildProcess): void => {
  if (!alive.delete(child)) return
  signalGroup(child, "SIGKILL")
  if (alive.size > 0) return
  process.off("exit", killAll)
  for (const name of FATAL_SIGNALS) process.off(name, onSignal)
}

const killAll = (): void => alive.forEach(killGroup)

/** Our listener is prepended. Node removes a `once` listener as it runs it, so `onSignal` must count those first. */
const listenFor = (name: NodeJS.Signals): void => {
  if (alive.size > 0 && !process.listeners(name).includes(onSignal)) process.prependListener(name, onSignal)
}

/** There is no `name` if the program called `process.emit("SIGINT")`, which ends nothing by itself. */
const onSignal = (name: NodeJS.Signals | undefined): void => {
  if (name === undefined) return
  if (process.listenerCount(name) > 1) stepAside(name)
  else dieOf(name)
}

/** Ends the children, and then lets the signal do what it would have done with no listener. */
const dieOf = (name: NodeJS.Signals): void => {
  for (const child of alive) signalGroup(child, "SIGTERM")
  // This blocks, and so uses no `Clock`: none of the program's code may run after the signal.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LAST_MOMENT)
  killAll()
  process.kill(process.pid, name)
}

/**
 * Leaves the signal to the program's own listeners. Some, such as `signal-exit` or another copy of this module, raise it
 * again only if they are alone, so ours is hidden while they run. It is back as soon as they have all left, in time
 * for that second signal.
 */
const stepAside = (name: NodeJS.Signals): void => {
  const returnIfAlone = (): void => {
    if (process.listenerCount(name) === 0) listenFor(name)
  }
  process.off(name, onSignal)
  process.on("removeListener", returnIfAlone)
  process.nextTick(() => {
    process.off("removeListener", returnIfAlone)
    listenFor(name)
  })
}
