"""
The Python SDK's client, FastMCP and OpenAI Agents, as their own docs use them. The argument is JSON: by name, a URL or a
command line. Each client connects once to each. For every line on stdin, each makes one call, and one line says who succeeded.
"""
import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import fastmcp
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from fastmcp.client.transports import StdioTransport
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

# A dead client may hang rather than fail. The first call also waits for the handshake.
PATIENCE = {"direct": 3}


@asynccontextmanager
async def sdk(target):
    is_url = isinstance(target, str)
    streams = streamable_http_client(target) if is_url else stdio_client(StdioServerParameters(command=target[0], args=target[1:]))
    async with streams as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        yield session


def fast(target):
    return fastmcp.Client(target if isinstance(target, str) else StdioTransport(target[0], target[1:]))


def agents(target):
    params = {"url": target} if isinstance(target, str) else {"command": target[0], "args": target[1:]}
    server = MCPServerStreamableHttp if isinstance(target, str) else MCPServerStdio
    return server(params, client_session_timeout_seconds=60)


async def serve(connect, target, connected, calls):
    async with connect(target) as client:
        connected.set_result(None)
        while True:
            text, answer = await calls.get()
            try:
                answer.set_result((await client.call_tool("echo", {"text": text})).content[0].text)
            except Exception as error:
                answer.set_result(repr(error))


async def succeeds(route, calls, text):
    answer = asyncio.Future()
    calls.put_nowait((text, answer))
    done, _ = await asyncio.wait([answer], timeout=PATIENCE.get(route, 60) if text != "first" else 60)
    return bool(done) and answer.result() == text


async def main():
    clients, tasks = {}, []
    for route, target in json.loads(sys.argv[1]).items():
        for connect in (sdk, fast, agents):
            connected, calls = asyncio.Future(), asyncio.Queue()
            tasks.append(asyncio.create_task(serve(connect, target, connected, calls)))
            await asyncio.wait([connected, tasks[-1]], return_when=asyncio.FIRST_COMPLETED)
            clients[f"{connect.__name__} {route}"] = (route, calls)
    while text := (await asyncio.to_thread(sys.stdin.readline)).strip():
        results = await asyncio.gather(*(succeeds(route, calls, text) for route, calls in clients.values()))
        print(json.dumps(dict(zip(clients, results))), flush=True)
    # Dead clients do not close cleanly. Their children end with their pipes.
    os._exit(0)


asyncio.run(main())
