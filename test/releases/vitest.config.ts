import { defineConfig } from "vitest/config"
import "../support/groupBy.ts"

// No alias leads to `src` here: these tests meet the library only as a built package, in child processes.
export default defineConfig({
  test: {
    include: ["test/releases/*.test.ts"],
    globalSetup: ["test/releases/support/install.ts", "test/support/reportSkipped.ts"],
    // The tests mostly wait for child processes and for holds to lapse.
    maxWorkers: 3,
    testTimeout: 180_000,
    hookTimeout: 90_000,
    expect: { poll: { timeout: 60_000 } }
  }
})
