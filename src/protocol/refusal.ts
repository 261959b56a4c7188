/**
 * With `refuseWith: "error"`, a host answers 200 in place of 429 or 503, and puts the status in this header. A tool can
 * make any JSON-RPC error, but no header, so only the header shows that the request did not run.
 */
export const REFUSED_HEADER = "mcp-sessions-refused"
