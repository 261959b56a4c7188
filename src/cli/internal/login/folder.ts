import { posix, win32 } from "node:path"

/** The folder of the user's logins. `home` is asked only if the environment names no config folder. */
export const loginsFolder = (platform: NodeJS.Platform, env: NodeJS.ProcessEnv, home: () => string): string => {
  const { join, isAbsolute } = platform === "win32" ? win32 : posix
  // A relative path would put tokens into whichever folder the command was run from.
  const named = [env.XDG_CONFIG_HOME, platform === "win32" ? env.APPDATA : undefined].find(
    (folder) => folder !== undefined && isAbsolute(folder)
  )
  const usual =
    platform === "win32" ? "AppData/Roaming" : platform === "darwin" ? "Library/Application Support" : ".config"
  return join(named ?? join(home(), usual), "mcp-sessions", "logins")
}
