import { fileURLToPath } from "node:url"
import { configDefaults, defineConfig } from "vitest/config"
import tsconfig from "./tsconfig.json" with { type: "json" }
import "./test/support/groupBy.ts"

const alias = Object.entries(tsconfig.compilerOptions.paths).map(([name, [path]]) => ({
  find: new RegExp(`^${name}$`),
  replacement: fileURLToPath(new URL(`${path}`, import.meta.url))
}))

export default defineConfig({
  resolve: { alias },
  test: {
    include: ["test/**/*.test.ts", "examples/*.test.ts", "examples/tutorial/*.test.ts"],
    // Those need the git history, and run with `npm run releases`.
    exclude: [...configDefaults.exclude, "test/releases/**"],
    // Most of the slow tests wait for other processes, so no core need be left free.
    maxWorkers: "100%",
    testTimeout: 90_000,
    hookTimeout: 90_000,
    globalSetup: ["test/support/reportSkipped.ts"]
  }
})
