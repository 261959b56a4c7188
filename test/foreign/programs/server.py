"""The same tools on the Python SDK or on FastMCP. Arguments: library, transport, port, and the ledger's path."""

import sys

import anyio
from mcp.types import SamplingMessage, TextContent

library, transport, port, ledger = sys.argv[1:]
address = {"host": "127.0.0.1", "port": int(port)}
stateless = transport == "stateless"
if transport in ("http", "stateless"):
    transport = "streamable-http"

if library == "fastmcp":
    from fastmcp import Context, FastMCP

    server = FastMCP("foreign")
    options = {"show_banner": False}
    if transport != "stdio":
        options |= address | {"stateless_http": stateless}
else:
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("foreign", stateless_http=stateless, log_level="WARNING", **address)
    options = {}


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
async def charge(key: str, seconds: float) -> str:
    """Not idempotent: each run adds a line to the ledger."""
    with open(ledger, "a") as file:
        file.write(key + "\n")
    await anyio.sleep(seconds)
    return key


@server.tool()
async def report(ctx: Context) -> str:
    """Reports progress. That may take another stream than the result, so a ping makes sure that it has arrived."""
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
    await ctx.session.send_ping()
    return "reported"


@server.tool()
async def ask(ctx: Context) -> str:
    question = SamplingMessage(role="user", content=TextContent(type="text", text="Which colour?"))
    answer = await ctx.session.create_message([question], max_tokens=10)
    return answer.content.text


server.run(transport, **options)
