/** A program's end of `support/children.ts`. */
export const options = JSON.parse(process.argv[2]!)

/** Tells the parent that the program is ready, and runs the functions that it asks for. */
export const answerParent = (methods: Record<string, (...args: Array<any>) => unknown>): void => {
  process.on("message", async ({ id, method, args }: any) => {
    try {
      process.send!({ id, value: await methods[method]!(...args) })
    } catch (error) {
      process.send!({ id, error: String(error) })
    }
  })
  process.on("disconnect", () => process.exit())
  process.send!("ready")
}
