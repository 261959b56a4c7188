/** Opens the status page in Chromium, and measures it. */
import type { Browser, BrowserContextOptions, Page } from "playwright-core"
import { expect, onTestFinished } from "vitest"

/** Runs in the page: it asks for the status every 100 ms, so that no test waits for its real interval. */
const HURRY = `{
  const original = setTimeout
  window.setTimeout = (run, millis, ...rest) => original(run, Math.min(millis, 100), ...rest)
}`

/** The test fails if the page throws, breaks its Content-Security-Policy, opens a dialog, or asks another origin. */
export const openPage = async (browser: Browser, url: string, options?: BrowserContextOptions): Promise<Page> => {
  const page = await browser.newPage(options)
  const faults: Array<string> = []
  page.on("pageerror", (error) => faults.push(error.message))
  page.on("dialog", (dialog) => faults.push(dialog.message()))
  page.on("console", (line) => line.text().startsWith("Failed to load resource") || faults.push(line.text()))
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()))
  onTestFinished(async () => {
    await page.close()
    expect(faults).toEqual([])
  })
  await page.addInitScript(HURRY)
  await page.goto(url)
  await page.getByRole("heading", { name: "Servers", exact: true }).waitFor()
  return page
}

/** Waits for the first element that `selector` finds to have this text. */
export const expectText = (page: Page, selector: string, text: string | RegExp) =>
  expect.poll(() => page.locator(selector).first().innerText()).toMatch(text)

export const openAllTools = (page: Page) =>
  page.evaluate(`for (const details of document.querySelectorAll("details")) details.open = true`)

/** The elements that reach past the window's sides, or whose content is wider than they are. */
export const overflowing = (page: Page): Promise<Array<string>> =>
  page.evaluate(`[...document.querySelectorAll("html, body :not(.unseen, svg, svg *)")]
    .filter((element) => element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1)
    .map((element) => element.tagName + " " + element.className)`)

/** The page's ground as a luminance from 0 to 1, and the lowest WCAG contrast of any text with what is behind it. */
export const colours = (page: Page): Promise<{ ground: number; contrast: number }> =>
  page.evaluate(`{
    const luminance = (colour) => {
      const [r, g, b] = colour.match(/[\\d.]+/g).map((part) => part / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
      return 0.2126 * r + 0.7152 * g + 0.0722 * b
    }
    const groundOf = (element) => {
      const { backgroundColor } = getComputedStyle(element)
      return backgroundColor === "rgba(0, 0, 0, 0)" ? groundOf(element.parentElement) : luminance(backgroundColor)
    }
    const contrasts = [...document.querySelectorAll("body *")]
      .filter((element) => [...element.childNodes].some((node) => node.data?.trim()))
      .map((element) => [luminance(getComputedStyle(element).color), groundOf(element)])
      .map((pair) => (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05));
    ({ ground: groundOf(document.body), contrast: Math.min(...contrasts) })
  }`)
