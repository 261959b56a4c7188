"""A FastMCP server with tasks, on the loopback port that it is given."""
import asyncio
import sys
from datetime import timedelta

from fastmcp import Context, FastMCP
from fastmcp.server.tasks import TaskConfig

server = FastMCP("tasks")
required = TaskConfig(mode="required", poll_interval=timedelta(milliseconds=100))
runs = []


@server.tool(task=required)
async def slow(text: str, seconds: float = 0.2) -> str:
    runs.append(text)
    await asyncio.sleep(seconds)
    return text


@server.tool(task=required)
async def broken() -> str:
    raise ValueError("It broke.")


@server.tool(task=required)
async def ask(context: Context) -> str:
    return (await context.elicit("Who?", response_type=str)).data


@server.tool
def count() -> str:
    return ",".join(runs)


server.run(transport="http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
