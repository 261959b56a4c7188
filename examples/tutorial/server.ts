import { agentServer, createSessionHost } from "mcp-sessions/promise"

const baskets = new Map<string, Array<string>>()

const host = await createSessionHost({
  server: agentServer({
    name: "order",
    run: ({ request, conversation }) => {
      console.log(`Ordered ${request}`)
      const basket = [...(baskets.get(conversation.id) ?? []), request]
      baskets.set(conversation.id, basket)
      return `Your basket: ${basket.join(", ")}`
    }
  }),
  conversations: {
    delete: ({ id }) => {
      baskets.delete(id)
      console.log("Dropped a basket")
    }
  }
})

const { url } = await host.listen({ port: Number(process.env.PORT ?? 3001) })
console.log(`Listening at ${url}`)
