"""The Python SDK's client, which checks each result against its tool's outputSchema. Arguments: the URL, and the calls as JSON."""

import asyncio
import json
import sys

import httpx
from jsonschema import Draft202012Validator
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

url, calls = sys.argv[1:]


async def main():
    async with (
        httpx.AsyncClient(timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        tools = (await session.list_tools()).tools
        for tool in tools:
            Draft202012Validator.check_schema(tool.inputSchema)
        results = [await session.call_tool(name, arguments) for name, arguments in json.loads(calls)]
        dumped = [result.model_dump(mode="json", exclude_none=True) for result in results]
        print(json.dumps({"tools": [tool.name for tool in tools], "results": dumped}))


asyncio.run(main())
