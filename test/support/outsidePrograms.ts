/** Which of the tests run that need a program from outside npm: a database server, nginx, Chromium, Python or gopls. */

/** A missing program then fails its tests. */
export const areRequired = (): boolean => process.env.MCP_SESSIONS_REQUIRE_SERVERS === "1"

/** `npm test` leaves all of these tests to `npm run test:all`. */
export const areLeftOut = (): boolean => process.env.MCP_SESSIONS_SKIP_SERVERS === "1" && !areRequired()

/** For `describe.skipIf`, given why the test's program cannot be started, if it cannot. */
export const skipsProgram = (whyMissing: string | undefined): boolean =>
  areLeftOut() || (whyMissing !== undefined && !areRequired())
