export { McpConfig } from "./McpConfig.ts"
export { SessionHub } from "./SessionHub.ts"
