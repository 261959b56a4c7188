/** Where the command is installed. Node looks for a store's driver from there, and not from the working directory. */

import { existsSync } from "node:fs"
import { dirname, join, resolve, sep } from "node:path"
import { fileURLToPath } from "node:url"
import { ASSETS } from "../root.ts"
import { shellWord } from "./shell.ts"

const isWindows = process.platform === "win32"

/** The start of a command line that installs packages where this command finds them, from any working directory. */
export const installCommand = (): string => {
  const own = resolve(fileURLToPath(ASSETS), "../..")
  const [holder = own] = own.split(`${sep}node_modules${sep}`, 1)
  if (holder === own || existsSync(join(holder, "package.json"))) return `npm install --prefix ${shellWord(holder)}`
  // Global packages are in PREFIX/lib/node_modules, or on Windows in PREFIX\node_modules. npm's own PREFIX may be another.
  return `npm install --global --prefix ${shellWord(isWindows ? holder : dirname(holder))}`
}
