import { Effect } from "effect"
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici"
import { type UsageError, usage } from "./failures.ts"

const VARIABLES = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]

/** Honours those variables and `NO_PROXY`. With none set, the pool keeps to its own sockets, which cost less. */
export const useNetworkProxy: Effect.Effect<void, UsageError> = Effect.try({
  try: () => void (VARIABLES.some((name) => process.env[name]) && setGlobalDispatcher(new EnvHttpProxyAgent())),
  catch: () => usage("HTTPS_PROXY or HTTP_PROXY is not a URL. Set it to one such as http://proxy:3128, or unset it.")
})
