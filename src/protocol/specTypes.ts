/**
 * Checks values against the specification's types. The schemas are the SDK's, taken from its core package: its client
 * package would load OAuth and a JSON Schema compiler with them.
 */
import type { isSpecType } from "@modelcontextprotocol/client"
import * as Core from "@modelcontextprotocol/core"

interface Checker {
  safeParse(value: unknown): {
    readonly error?: { readonly issues: ReadonlyArray<{ readonly path: ReadonlyArray<PropertyKey> }> } | undefined
  }
}

/** Keeps zod's types out of the declarations. */
const checkers = <Name extends string>(byName: Record<Name, Checker>): Record<Name, Checker> => byName

const schemas = checkers({
  AudioContent: Core.AudioContentSchema,
  BlobResourceContents: Core.BlobResourceContentsSchema,
  CallToolResult: Core.CallToolResultSchema,
  ClientCapabilities: Core.ClientCapabilitiesSchema,
  CompleteResult: Core.CompleteResultSchema,
  CreateMessageRequestParams: Core.CreateMessageRequestParamsSchema,
  CreateMessageResultWithTools: Core.CreateMessageResultWithToolsSchema,
  DiscoverResult: Core.DiscoverResultSchema,
  ElicitRequestParams: Core.ElicitRequestParamsSchema,
  ElicitResult: Core.ElicitResultSchema,
  EmbeddedResource: Core.EmbeddedResourceSchema,
  GetPromptResult: Core.GetPromptResultSchema,
  ImageContent: Core.ImageContentSchema,
  Implementation: Core.ImplementationSchema,
  ListPromptsResult: Core.ListPromptsResultSchema,
  ListResourcesResult: Core.ListResourcesResultSchema,
  ListResourceTemplatesResult: Core.ListResourceTemplatesResultSchema,
  ListRootsResult: Core.ListRootsResultSchema,
  ListToolsResult: Core.ListToolsResultSchema,
  Prompt: Core.PromptSchema,
  PromptMessage: Core.PromptMessageSchema,
  ReadResourceResult: Core.ReadResourceResultSchema,
  Resource: Core.ResourceSchema,
  ResourceLink: Core.ResourceLinkSchema,
  ResourceTemplate: Core.ResourceTemplateSchema,
  ServerCapabilities: Core.ServerCapabilitiesSchema,
  TextContent: Core.TextContentSchema,
  TextResourceContents: Core.TextResourceContentsSchema,
  Tool: Core.ToolSchema
})

export type SpecType = keyof typeof schemas

/** Where a value does not fit its type: for each issue, the names that lead to it. */
export const misfits = (type: SpecType, value: unknown): ReadonlyArray<ReadonlyArray<string>> =>
  schemas[type].safeParse(value).error?.issues.map(({ path }) => path.map(String)) ?? []

export const isSpec = <Type extends SpecType>(type: Type) =>
  ((value: unknown) => misfits(type, value).length === 0) as (typeof isSpecType)[Type]
