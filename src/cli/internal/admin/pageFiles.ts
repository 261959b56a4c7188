import { readdir, readFile } from "node:fs/promises"
import { extname } from "node:path"
import { Effect } from "effect"
import { ASSETS } from "../../root.ts"
import { ok, type Reply } from "./reply.ts"

const FOLDER = new URL("internal/admin/page/", ASSETS)

const TYPES: Readonly<Record<string, string>> = {
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
  ".svg": "image/svg+xml"
}

/** The files of the status page, by the path of their URL. They are read once, so no request names a file on disk. */
export const readPageFiles: Effect.Effect<ReadonlyMap<string, Reply>> = Effect.promise(async () => {
  const files = new Map<string, Reply>()
  for (const name of await readdir(FOLDER)) {
    const type = TYPES[extname(name)]
    if (type)
      files.set(name === "index.html" ? "/" : `/${name}`, ok(type, await readFile(new URL(name, FOLDER), "utf8")))
  }
  return files
})
