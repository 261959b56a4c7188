"""The Python SDK's client at a host. Arguments: the scenario, and the URL."""
import asyncio
import sys

import httpx
from mcp import ClientSession, McpError
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.streamable_http import streamable_http_client

scenario, url = sys.argv[1:]


class Storage:
    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return None

    async def set_client_info(self, info):
        pass


async def ask(session, request):
    try:
        result = await session.call_tool("agent", {"request": request})
        print(result.content[0].text, flush=True)
    except McpError as error:
        print(error.error.message, flush=True)


async def main():
    auth = ClientCredentialsOAuthProvider(url, Storage(), "app", "secret") if scenario == "auth" else None
    async with (
        httpx.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        # Otherwise the client lists the tools after its first result, to check that result.
        await session.list_tools()
        if scenario == "auth":
            await ask(session, "who")
            return
        running = asyncio.create_task(ask(session, "wait"))
        # The test writes a line once the host is draining.
        await asyncio.to_thread(sys.stdin.readline)
        await ask(session, "second")
        await running


asyncio.run(main())
