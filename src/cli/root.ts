/** The command's folder. The bundle is written into it, so this is the same URL there. */
export const ASSETS: URL = new URL("./", import.meta.url)
