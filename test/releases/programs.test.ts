/** Programs that were written for a release type-check and run on today's built package. */
import { execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { beforeAll, describe, expect, it, onTestFinished } from "vitest"
import { type Sample, samplesOf } from "../package/samples.ts"
import { freePort } from "../support/storeServers.ts"
import { type Release, ROOT, releases, today, tool } from "./support/projects.ts"

/** Gives the command's output, and fails with that output unless the command succeeds. */
const run = (cwd: string, command: string, ...args: Array<string>): Promise<string> =>
  new Promise((resolve, reject) => {
    const child = execFile(command, args, { cwd }, (error, stdout) =>
      error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout)
    )
    onTestFinished(() => void child.kill())
  })

const isTest = ({ code }: Sample): boolean => code.includes('"@effect/vitest"')

/** False if it only declares something that it needs, or names an address beyond loopback. */
const canRun = ({ code }: Sample): boolean => !/^declare |0\.0\.0\.0|:\/\/(?!127\.0\.0\.1:|localhost:)/m.test(code)

/** A sample's own port may be another program's. */
const onPort = (port: number, { code }: Sample): string =>
  code.replace(/(?<=127\.0\.0\.1:|localhost:|port: |listen\()\d+/g, String(port))

/** Copies a release's samples and examples into a folder where "mcp-sessions" is today's package. */
const copyPrograms = ({ source, folder: project }: Release, samples: ReadonlyArray<Sample>, folder: string): void => {
  cpSync(join(source, "examples"), join(folder, "examples"), { recursive: true })
  // The demo finds server-everything by its path.
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"))
  mkdirSync(join(folder, "samples"))
  for (const sample of samples) {
    const file = `${sample.name}${isTest(sample) ? ".test" : ""}.ts`
    writeFileSync(join(folder, "samples", file), `${sample.code}\nexport {}\n`)
  }
  const { compilerOptions } = JSON.parse(readFileSync(join(project, "tsconfig.json"), "utf8"))
  const exclude = packagesOf(source)
  const include = ["samples", "examples"]
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, include, exclude }))
  // Without a configuration of its own, vitest would take the repository's, whose aliases lead to `src`.
  const tests = { include: ["{samples,examples}/**/*.test.ts"] }
  const polyfill = `import ${JSON.stringify(join(ROOT, "test/support/groupBy.ts"))}`
  writeFileSync(join(folder, "vitest.config.js"), `${polyfill}\nexport default ${JSON.stringify({ test: tests })}`)
  cpSync(join(today.folder, "programs/searchServer.js"), join(folder, "server.js"))
}

/** The examples that have dependencies of their own. */
const packagesOf = (source: string): Array<string> =>
  readdirSync(join(source, "examples"))
    .map((name) => `examples/${name}`)
    .filter((example) => existsSync(join(source, example, "package.json")))

it.for([...releases, today])("the files of test/releases/programs type-check on $name", async ({ folder }) => {
  expect(await run(folder, tool("tsc"))).toBe("")
  // A library's settings: each exported type must then be one that it can name.
  expect(await run(folder, tool("tsc"), "--declaration", "--exactOptionalPropertyTypes", "false")).toBe("")
})

describe.for(releases)("the programs of $name, on today's package", (release) => {
  const folder = join(today.folder, release.name)
  const samples = samplesOf(release.source).filter(({ from }) => from === undefined)
  const readme = samples.filter(({ page }) => page === "README.md")
  const save = (sample: Sample, extension: string, port: number): string => {
    const file = join(folder, `${sample.name}.${extension}`)
    writeFileSync(file, onPort(port, sample))
    return file
  }

  beforeAll(() => copyPrograms(release, samples, folder))

  it("type-check, against its declarations and none of its sources", async () => {
    const files = (await run(folder, tool("tsc"), "--listFiles")).split("\n")
    expect(files).toContain(join(today.folder, "node_modules/mcp-sessions/dist/index.d.ts"))
    expect(files.filter((file) => file.startsWith(join(ROOT, "src")))).toEqual([])
    expect(files.filter((file) => file.startsWith(join(folder, "samples")))).toHaveLength(samples.length)
  })

  it("the README's clients call the README's host", async () => {
    const port = await freePort()
    const hostSample = readme.find(({ code }) => code.includes(".listen("))!
    const host = spawn(process.execPath, [save(hostSample, "mjs", port)], { stdio: ["ignore", "pipe", "inherit"] })
    onTestFinished(() => void host.kill())
    let output = ""
    host.stdout.on("data", (chunk) => (output += chunk))
    await Promise.race([once(host.stdout, "data"), once(host, "exit")])
    expect(output).toContain(`http://127.0.0.1:${port}/mcp`)

    const clients = readme.filter((sample) => sample !== hostSample)
    expect(clients).not.toEqual([])
    for (const client of clients) {
      expect(await run(folder, process.execPath, save(client, "mjs", port))).toContain("text: 'hi'")
    }
    await expect.poll(() => output.match(/^deleted /gm)).toHaveLength(clients.length)
  })

  it.for(samples.filter((sample) => !readme.includes(sample) && !isTest(sample) && canRun(sample)))(
    "the sample at $page, line $line, runs",
    async (sample) => {
      const [loader, file] = [join(today.folder, "programs/loadSample.js"), save(sample, "ts", await freePort())]
      expect(await run(folder, process.execPath, "--import", "tsx", loader, file)).toContain("The sample has run.")
    }
  )

  it("the tests among its samples and examples pass", async () => {
    const report = join(folder, "report.json")
    await run(folder, tool("vitest"), "run", "--reporter=default", "--reporter=json", `--outputFile.json=${report}`)
    const { numPassedTests, numTotalTests } = JSON.parse(readFileSync(report, "utf8"))
    expect(numPassedTests).toBe(numTotalTests)
  })

  const scripts = readdirSync(join(release.source, "examples")).filter((name) => /(?<!\.test)\.ts$/.test(name))
  it.for(["demo/main.ts", ...scripts])("examples/%s runs", async (script) => {
    expect(await run(folder, tool("tsx"), `examples/${script}`)).not.toBe("")
  })

  it.for(packagesOf(release.source))("%s type-checks and runs", async (example, { skip }) => {
    const installed = join(ROOT, example, "node_modules")
    const isReady = existsSync(installed) && Number.parseInt(process.versions.node, 10) >= 22
    const need = `It needs Node 22.13 or later, and npm ci in ${example}.`
    skip(!isReady && process.env.MCP_SESSIONS_REQUIRE_SERVERS !== "1", need)
    expect(isReady, need).toBe(true)

    const cwd = join(folder, example)
    symlinkSync(installed, join(cwd, "node_modules"))
    // Its tsconfig would inherit the `exclude` that keeps it out of the other examples' check.
    const tsconfig = { extends: "../../tsconfig.json", include: ["*.ts"], exclude: [] }
    writeFileSync(join(cwd, "tsconfig.json"), JSON.stringify(tsconfig))
    await run(cwd, "npm", "run", "check")
    await run(cwd, "npm", "start")
  })
})
