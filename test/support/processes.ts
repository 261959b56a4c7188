import { execFileSync } from "node:child_process"

/** An orphan that nobody reaps stays a zombie, which is dead enough. */
export const isRunning = (pid: number): boolean => {
  try {
    return !execFileSync("ps", ["-o", "stat=", "-p", `${pid}`], { encoding: "utf8" }).startsWith("Z")
  } catch (error: any) {
    if (error.status !== 1) throw error
    return false
  }
}
