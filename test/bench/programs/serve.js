/** Lets the parent call these functions, and ends the process when the parent goes. */
export const serve = (methods) => {
  process.on("message", async ({ id, method, input }) => process.send({ id, output: await methods[method](input) }))
  process.on("disconnect", () => process.exit())
  process.send({ id: 0 })
}
