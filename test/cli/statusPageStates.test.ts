/** The status page in states that a real proxy is slow to reach. statusPage.test.ts has the real one. */
import { Effect, Exit, Scope } from "effect"
import type { Browser, BrowserContextOptions } from "playwright-core"
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest"
import { serveAdmin } from "../../src/cli/internal/admin/adminServer.ts"
import { verdictOf } from "../../src/cli/internal/admin/page/verdict.js"
import type { Counts, Status, StatusEvent } from "../../src/proxy/status.ts"
import { launchChromium, skipsChromium } from "./support/chromium.ts"
import { NOW, sampleStatus, server } from "./support/sampleStatus.ts"
import { colours, expectText, openAllTools, openPage, overflowing } from "./support/statusPage.ts"

const lastError = { at: NOW - 4000, tag: "Unavailable", message: "Connection refused." }
const down = (name: string) => server(name, { state: "down", lastError })
const skipped = server("old", { state: "skipped", lastError: { ...lastError, message: "It is off." } })
const tools = [{ name: "read", description: "Reads a file." }, { name: "write" }]
const event = (type: StatusEvent["type"], at = NOW): StatusEvent => ({
  at,
  type,
  server: "files",
  message: `It ${type}.`
})

/** Steps of 10 s, of which the last began at `NOW`. */
const history = (...steps: Array<Partial<Counts>>): Status["history"] => ({
  stepMillis: 10_000,
  steps: steps.map((step, index) => ({
    ...{ at: NOW - (steps.length - 1 - index) * 10_000, calls: 0, heals: 0, failures: 0 },
    ...step
  }))
})

it.each<[Partial<Status>, string, string, string]>([
  [{}, "good", "Working", "1 server up. No call failed in the last minute."],
  [{ history: history({ heals: 2 }) }, "good", "Working", "2 sessions healed"],
  [{ servers: [server("a"), skipped] }, "good", "Working", "1 server in the config file skipped."],
  [{ history: history({ failures: 1 }, {}, {}, {}, {}, {}, {}, {}) }, "good", "Working", "No call failed"],
  [{ sessions: { open: 2, busy: 1, waiting: 0, capacity: 2 } }, "good", "Working", "1 server up."],
  [{ servers: [server("a", { state: "unknown" })] }, "idle", "Waiting for the first call", "is running"],
  [{ history: history({ failures: 2 }), events: [event("failed")] }, "warn", "Calls have just failed", "It failed."],
  [{ sessions: { open: 2, busy: 2, waiting: 1, capacity: 2 } }, "warn", "Calls are waiting for room", "--max-sessions"],
  [{ servers: [server("a"), down("b"), skipped] }, "warn", "1 of 2 servers is down", "Connection refused."],
  [{ servers: [down("a")], isDraining: true }, "warn", "Shutting down", "Connection refused."],
  [{ servers: [down("a"), skipped] }, "bad", "The server is down", "Connection refused."],
  [{ servers: [..."abcde"].map(down) }, "bad", "Every server is down", "And 2 more"],
  [{ servers: [skipped] }, "bad", "No server to call", "It is off."],
  [{ servers: [] }, "bad", "No server to call", "no entry"]
])("verdict %#: $1, $2", (overrides, tone, headline, reason) => {
  const reasons = expect.arrayContaining([expect.objectContaining({ text: expect.stringContaining(reason) })])
  expect(verdictOf(sampleStatus(overrides))).toEqual({ tone, headline, reasons })
})

describe.skipIf(skipsChromium)("in Chromium", () => {
  let browser: Browser
  beforeAll(async () => {
    browser = await launchChromium()
  })
  afterAll(() => browser?.close())

  const show = async (first: Partial<Status>, options?: BrowserContextOptions) => {
    let current = Effect.succeed(sampleStatus(first))
    const scope = Scope.makeUnsafe()
    onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
    const status = Effect.suspend(() => current)
    const serving = serveAdmin({ host: "127.0.0.1", port: 0, token: undefined, allowedHosts: undefined, status })
    const { url } = await Effect.runPromise(Scope.provide(serving, scope))
    const answer = (next: Effect.Effect<Status>) => {
      current = next
    }
    const change = (next: Partial<Status>) => answer(Effect.succeed(sampleStatus(next)))
    return { page: await openPage(browser, url, options), answer, change }
  }

  it("keeps focus, the selection and open tools while servers change places and events arrive", async () => {
    const servers = [server("a"), server("b"), server("c", { tools })]
    const { page, change } = await show({ servers, events: [event("opened", NOW - 1)] })
    await page.locator("summary").click()
    await page.evaluate(`getSelection().selectAllChildren(document.querySelector(".event .message"))`)
    const inUse = `[document.activeElement.tagName, document.querySelector("details").open, String(getSelection())]`
    const names = () => page.locator(".server h3").allInnerTexts()

    const events = [event("failed"), event("lost"), event("opened")]
    change({ servers: [server("a"), server("b"), { ...down("c"), tools }], events })
    await expectText(page, "#headline", "1 of 3")
    expect(await names()).toEqual(["c", "a", "b"])
    expect(await page.locator(".event").allTextContents()).toEqual([
      expect.stringContaining("It failed."),
      expect.stringContaining("It lost."),
      expect.stringContaining("It opened.")
    ])
    expect(await page.evaluate(inUse)).toEqual(["SUMMARY", true, "It opened."])

    change({ servers: [server("b"), server("new"), servers[2]!], events })
    await expectText(page, "#headline", "Working")
    expect(await names()).toEqual(["b", "new", "c"])
    expect(await page.evaluate(inUse)).toEqual(["SUMMARY", true, "It opened."])
  })

  it("draws each step to scale, and gives a screen reader the same facts", async () => {
    const overrides = {
      history: history({ calls: 1000 }, {}, { calls: 500, failures: 1 }, { calls: 1 }),
      totals: { calls: 1_234_567, heals: 0, failures: 1 },
      sessions: { open: 16, busy: 8, waiting: 0, capacity: 64 }
    }
    const { page } = await show(overrides, { timezoneId: "UTC" })
    const read = (selector: string, attribute: string) =>
      page.locator(selector).evaluateAll((all, name) => all.map((one) => one.getAttribute(name)), attribute)
    expect(await read(".calls rect", "height")).toEqual(["40", "20", "2"])
    expect((await read(".calls rect", "x")).map((x) => Math.floor(Number(x)))).toEqual([26, 28, 29])
    expect(await read(".gauge rect", "width")).toEqual(["25%", "12.5%"])
    await expectText(page, ".calls", /1,501 in 5\smin[\s\S]*1.23M in all/)
    const spoken = (await page.locator("main").ariaSnapshot()).replaceAll("\u00a0", " ")
    expect(spoken).toContain('img "16 of 64 sessions open, 8 busy"')
    expect(spoken).toContain("Failures per 10 s in the last 5 min: at most 1, most recently at 11:59:50")
    expect(spoken).toContain('img "No heals in the last 5 min"')
  })

  it("announces a new verdict, and nothing else", async () => {
    const { page, change } = await show({ servers: [down("a")] })
    await page.evaluate(`window.announced = []
      for (const region of document.querySelectorAll("[aria-live]")) {
        new MutationObserver(() => announced.push(region.innerText))
          .observe(region, { subtree: true, childList: true, characterData: true })
      }`)
    change({ servers: [down("a")], history: history({ failures: 3 }) })
    await expectText(page, "#reasons", "3 calls failed")
    change({})
    await expectText(page, "#headline", "Working")
    expect(await page.evaluate("announced")).toEqual(["Working"])
  })

  it("fits 50 servers with very long names at any width, and is legible in every tone", async () => {
    const long = "W".repeat(300)
    const servers = Array.from({ length: 50 }, (_, index) =>
      server(`${long}${index}`, {
        state: (["up", "down", "unknown", "skipped"] as const)[index % 4]!,
        sessions: 10_000,
        lastError: { ...lastError, message: long },
        tools: [{ name: long, description: long }]
      })
    )
    const types = ["failed", "lost", "healed", "opened"] as const
    const events = types.map((type) => ({ ...event(type), server: long, message: long }))
    const { page } = await show({ servers, events, history: history({ calls: 99_999 }) })
    await openAllTools(page)
    expect(await page.locator(".server").count()).toBe(50)
    for (const width of [320, 600, 900, 1400]) {
      await page.setViewportSize({ width, height: 800 })
      expect(await overflowing(page), `at ${width} px`).toEqual([])
    }
    for (const colorScheme of ["light", "dark"] as const) {
      await page.emulateMedia({ colorScheme })
      expect((await colours(page)).contrast, colorScheme).toBeGreaterThanOrEqual(4.5)
    }
  })

  it("says so when its token is no longer taken", async () => {
    const { page } = await show({})
    await page.route("**/status", (route) => route.fulfill({ status: 401 }))
    await expectText(page, "#verdict", /wants another token\s+Reload the page/)
  })

  it("takes a proxy that hangs or fails for gone, and recovers", async () => {
    const { page, answer, change } = await show({})
    answer(Effect.die("broken"))
    await expectText(page, "#verdict", /The proxy is gone\s+Its address answers with HTTP 500/)
    await page.evaluate("window.timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout(100); undefined")
    answer(Effect.never)
    await expectText(page, "#reasons", "cannot be reached")
    await page.evaluate("AbortSignal.timeout = timeout; undefined")
    change({})
    await expectText(page, "#headline", "Working")
  })
})
