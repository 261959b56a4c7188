/**
 * A word of a command line that the user is to paste into a shell. `cmd.exe` knows no single quotes, and PowerShell gives
 * a meaning to a bare `,` or `@`.
 */
export const shellWord = (word: string, platform: NodeJS.Platform = process.platform): string => {
  if (platform === "win32") return /^[\w+./:=-]+$/.test(word) ? word : `"${word.replaceAll('"', '""')}"`
  return /^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`
}
