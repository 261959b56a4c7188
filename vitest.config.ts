import { availableParallelism } from "node:os"
import { fileURLToPath } from "node:url"
import { configDefaults, defineConfig } from "vitest/config"
import tsconfig from "./tsconfig.json" with { type: "json" }
import "./test/support/groupBy.ts"
import { SlowFirst } from "./test/support/slowFirst.ts"

const alias = Object.entries(tsconfig.compilerOptions.paths).map(([name, [path]]) => ({
  find: new RegExp(`^${name}$`),
  replacement: fileURLToPath(new URL(`${path}`, import.meta.url))
}))

export default defineConfig(({ mode }) => {
  if (mode === "standalone") process.env.MCP_SESSIONS_SKIP_SERVERS = "1"
  return {
    resolve: { alias },
    test: {
      include: ["test/**/*.test.ts", "examples/*.test.ts", "examples/tutorial/*.test.ts"],
      // Those need the git history, and run with `npm run releases`.
      exclude: [...configDefaults.exclude, "test/releases/**"],
      isolate: false,
      setupFiles: ["test/support/freshState.ts"],
      // Most of the slow tests wait for other processes or for the clock, so there are two workers for each core.
      maxWorkers: Math.min(2 * availableParallelism(), 8),
      // The tests make much short-lived garbage, which a larger young generation collects less often.
      execArgv: ["--min-semi-space-size=64", "--max-semi-space-size=64"],
      sequence: { sequencer: SlowFirst },
      testTimeout: 90_000,
      hookTimeout: 90_000,
      expect: { poll: { timeout: 30_000 } },
      globalSetup: ["test/support/reportSkipped.ts"]
    }
  }
})
