/**
 * Runs before each test file. Files share their worker's process, so that the packages are loaded and compiled once.
 * The source and the helpers are evaluated again for each file, and so none sees the state that another has left.
 */
import { Context, Metric } from "effect"
import { vi } from "vitest"

vi.resetModules()
vi.unstubAllEnvs()
vi.useRealTimers()
Context.get(Context.empty(), Metric.MetricRegistry).clear()

// The first copy of undici to load supplies the global dispatcher. This makes it Node's own, whichever file runs first.
new Headers()
