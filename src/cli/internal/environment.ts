/** What `effect/cli` runs in. */
import { Console, FileSystem, Layer, Logger, Path, Stdio, Terminal } from "effect"
import { CliConfig, type CliError, CliOutput, type Command, GlobalFlag } from "effect/cli"
import { ChildProcessSpawner } from "effect/process/ChildProcessSpawner"
import { logger, oneLine } from "./output.ts"

/** A value may be a secret in the wrong place, so none is repeated. */
const describe = (error: CliError.CliError): string => {
  switch (error._tag) {
    case "InvalidValue": {
      const name = error.kind === "flag" ? `--${error.option}` : error.option
      return `${name} must be ${error.expected.replaceAll(" | ", " or ")}.`
    }
    case "UnrecognizedOption": {
      const [meant] = error.suggestions
      const cure = meant ? `Did you mean ${meant}?` : "A server's own command and flags go after --."
      return `There is no flag ${error.option.split("=", 1)[0]}. ${cure}`
    }
    case "UnknownSubcommand":
      return "There is no such command."
    case "UnexpectedArgument":
      return "There is an argument too many."
    default:
      return error.message.replace(/\.?$/, ".")
  }
}

/** The formatter repeats the choices that a flag's placeholder shows, and leaves no blank line after the subcommands. */
const tidy = (help: string): string => help.replace(/ \(choices: [^)]*\)/g, "").replace(/\n+(?=\S*EXAMPLES)/, "\n\n")

/** A wrong invocation gets one line on stderr, and not the whole help on stdout. */
const presenter: CliOutput.Presenter = {
  present: (event) => {
    if (event._tag === "Help" && event.reason === "Implicit") {
      return Console.error("mcp-sessions: Give a command, such as proxy or check. See: mcp-sessions --help")
    }
    if (event._tag === "Help") return Console.log(tidy(CliOutput.defaultFormatter().formatHelpDoc(event.helpDoc)))
    if (event._tag !== "InvalidInvocation") return CliOutput.defaultPresenter.present(event)
    const [problem] = event.errors.map(describe)
    return Console.error(oneLine(`mcp-sessions: ${problem} See: ${event.commandPath.join(" ")} --help`))
  }
}

/** The parser asks for a whole platform, for prompts and for flags that read files, which are not used here. That is not worth a dependency. */
const platform: Layer.Layer<Command.Environment> = Layer.mergeAll(
  FileSystem.layerNoop({}),
  Path.layer,
  Stdio.layerTest({}),
  Layer.mock(Terminal.Terminal)({ "~effect/Terminal": "~effect/Terminal" }),
  Layer.mock(ChildProcessSpawner)({})
)

export const cliEnvironment: Layer.Layer<Command.Environment> = Layer.mergeAll(
  platform,
  Logger.layer([logger]),
  CliOutput.layerPresenter(presenter),
  CliConfig.layer({ builtIns: [GlobalFlag.Help, GlobalFlag.Version, GlobalFlag.LogLevel] })
)
