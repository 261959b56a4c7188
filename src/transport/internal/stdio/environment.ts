/** What a child inherits of this process's environment: the variables that the SDK's own stdio client passes on. */

type Env = Readonly<Record<string, string>>

const ON_POSIX = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"]
const ON_WINDOWS = [
  "APPDATA",
  "COMSPEC",
  "HOMEDRIVE",
  "HOMEPATH",
  "LOCALAPPDATA",
  "PATH",
  "PATHEXT",
  "PROCESSOR_ARCHITECTURE",
  "PROGRAMDATA",
  "PROGRAMFILES",
  "PROGRAMFILES(X86)",
  "PROGRAMW6432",
  "SYSTEMDRIVE",
  "SYSTEMROOT",
  "TEMP",
  "USERNAME",
  "USERPROFILE",
  "WINDIR"
]

export const withInherited = (env: Env): Env => {
  const isWindows = process.platform === "win32"
  // On Windows names have no case, and Node would prefer the inherited `PATH` to the user's `Path`.
  const given = new Set(isWindows ? Object.keys(env).map((name) => name.toUpperCase()) : [])
  const inherited = (isWindows ? ON_WINDOWS : ON_POSIX).flatMap((name) => {
    const value = process.env[name]
    // A value that starts with `()` is a shell function, which the child's shell would run.
    return value === undefined || value.startsWith("()") || given.has(name) ? [] : [[name, value] as const]
  })
  return { ...Object.fromEntries(inherited), ...env }
}
