"""A FastMCP server on stdio, whose tools have schemas of many kinds."""

from typing import Literal

from fastmcp import FastMCP
from pydantic import BaseModel

server = FastMCP("typed")


class Folder(BaseModel):
    name: str
    size: int | None = None
    children: list["Folder"] = []


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def nest(folder: Folder, name: Literal["up", "top"]) -> Folder:
    return Folder(name=name, children=[folder])


@server.tool()
def pairs(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items())


server.run("stdio", show_banner=False)
