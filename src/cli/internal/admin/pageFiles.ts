import { readdir, readFile } from "node:fs/promises"
import { extname } from "node:path"
import { Effect } from "effect"
import { ASSETS } from "../../root.ts"
import { type AdminResponse, ok } from "./reply.ts"

const FOLDER = new URL("internal/admin/page/", ASSETS)

const TYPES: Readonly<Record<string, string>> = {
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
  ".svg": "image/svg+xml"
}

/** The files of the status page, by the path of their URL. They are read once, so no request names a file on disk. */
export const readPageFiles: Effect.Effect<ReadonlyMap<string, AdminResponse>> = Effect.promise(async () => {
  const files = new Map<string, AdminResponse>()
  for (const name of await readdir(FOLDER)) {
    const type = TYPES[extname(name)]
    if (type)
      files.set(name === "index.html" ? "/" : `/${name}`, ok(type, await readFile(new URL(name, FOLDER), "utf8")))
  }
  return files
})
