import { createHash, timingSafeEqual } from "node:crypto"

const digestOf = (text: string): Buffer => createHash("sha256").update(text).digest()

/** Gives a test of an `Authorization` header, whose time tells nothing of the token. */
export const bearsToken = (token: string): ((authorization: string | undefined) => boolean) => {
  const expected = digestOf(token)
  return (authorization = "") => timingSafeEqual(digestOf(/^Bearer +(.*)$/i.exec(authorization)?.[1] ?? ""), expected)
}
