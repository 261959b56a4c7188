/** The contract. The server, the caller and the test all import it, and it imports none of them. */
import { Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"

export class SoldOut extends Schema.TaggedError<SoldOut>()("SoldOut", { item: Schema.String }) {}

const Item = Schema.Struct({ item: Schema.String })

export const Shop = Toolkit.make(
  Tool.make("catalogue", { description: "Lists what is in stock.", success: Schema.Array(Schema.String) }),
  Tool.make("add", { description: "Puts an item in the basket.", parameters: Item, failure: SoldOut }),
  Tool.make("checkOut", {
    description: "Buys what is in the basket.",
    success: Schema.Struct({ items: Schema.Array(Schema.String), arrives: Schema.Date })
  })
)
