import { Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"

export const Shop = Toolkit.make(
  Tool.make("order", {
    description: "Orders an item, and gives all that the session has ordered.",
    parameters: Schema.Struct({ item: Schema.String }),
    success: Schema.Array(Schema.String)
  })
)
