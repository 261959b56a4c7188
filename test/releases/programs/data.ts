/** The `data` of a conversation or an orphan: every kind of JSON value, and the characters that the stores escape. */
export const dataOf = (id: string) => ({
  folder: `/data/${id}`,
  text: 'é 🙂 "~!\\\u0000\ufeff\ud800',
  values: [0, -1.5, true, null, { nested: [] }]
})
