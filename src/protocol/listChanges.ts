/** The lists whose changes a server can announce, by the names of their capabilities. */
export const CHANGING_LISTS = ["tools", "prompts", "resources"] as const

export const listChanged = (list: string): { readonly method: string } => ({
  method: `notifications/${list}/list_changed`
})
