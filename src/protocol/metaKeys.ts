/** The keys of `_meta` that revision 2026-07-28 reserves. The SDK has them too, but is slow to load for their sake. */
export const PROTOCOL_VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion"
export const CLIENT_INFO_META_KEY = "io.modelcontextprotocol/clientInfo"
export const CLIENT_CAPABILITIES_META_KEY = "io.modelcontextprotocol/clientCapabilities"
export const SERVER_INFO_META_KEY = "io.modelcontextprotocol/serverInfo"
export const SUBSCRIPTION_ID_META_KEY = "io.modelcontextprotocol/subscriptionId"
export const LOG_LEVEL_META_KEY = "io.modelcontextprotocol/logLevel"
