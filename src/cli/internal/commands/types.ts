/** `mcp-sessions types TARGET` */
import type { Tool } from "@modelcontextprotocol/client"
import { Console, Effect } from "effect"
import { Command } from "effect/cli"
import { byMergedName } from "../../../hub/internal/mergedLists.ts"
import { namesOf } from "../../../hub/internal/names.ts"
import { inCommandsWords } from "../../../proxy/failures.ts"
import { failure } from "../failures.ts"
import { oneLine, print } from "../output.ts"
import { survey } from "../survey.ts"
import { readServerSettings, targetFlags } from "../target.ts"

const merged = (server: string, tools: ReadonlyArray<Tool>): ReadonlyArray<Tool> =>
  Array.from(byMergedName(namesOf(server), "tools", tools).values(), ([, tool]) => tool as Tool)

export const types = Command.make(
  "types",
  targetFlags,
  Effect.fnUntraced(function* (flags) {
    const settings = yield* readServerSettings(flags)
    const { isMerged, skipped } = settings.target
    const lists: Array<ReadonlyArray<Tool>> = []
    for (const finding of yield* survey(settings)) {
      // A module that lacked one server's tools would pass for the whole.
      if (finding.error) return yield* failure(inCommandsWords(finding.error.message))
      lists.push(isMerged ? merged(finding.name, finding.tools) : finding.tools)
    }
    // Imported here, so that the other commands start without it.
    const { toolkitModule } = yield* Effect.promise(() => import("../types/toolkitModule.ts"))
    const { source, warnings } = toolkitModule(lists.flat())
    const leftOut = skipped.map(({ name, reason }) => `The server ${JSON.stringify(name)} is skipped: ${reason}.`)
    for (const warning of [...leftOut, ...warnings]) yield* Console.error(`warning: ${oneLine(warning)}`)
    yield* print(source)
  })
).pipe(
  Command.withShortDescription("Print a TypeScript module with the server's tools"),
  Command.withDescription(
    "Prints a TypeScript module that exports the tools of TARGET as a Toolkit. With --config they have their merged names."
  ),
  Command.withExamples([
    { command: "mcp-sessions types http://127.0.0.1:8000/mcp > tools.ts" },
    { command: "mcp-sessions types -- python stdio_server.py > tools.ts" }
  ])
)
