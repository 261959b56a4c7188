/** A whole answer of the admin server. */
export interface AdminResponse {
  readonly status: number
  readonly headers: Readonly<Record<string, string | Array<string>>>
  readonly body: string
}

export const ok = (type: string, body: string): AdminResponse => ({
  status: 200,
  headers: { "content-type": `${type}; charset=utf-8` },
  body
})

/** `message` must repeat nothing that the client sent. */
export const refusal = (status: number, message: string, headers?: AdminResponse["headers"]): AdminResponse => ({
  status,
  headers: { "content-type": "text/plain; charset=utf-8", ...headers },
  body: `${message}\n`
})
