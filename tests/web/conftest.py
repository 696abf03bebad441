import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from surefoot.web import ag_ui_response, ai_sdk_response


def application(agent, **options):
    options = {"session": lambda chat: f"ann:{chat}", "may_approve": True} | options

    async def ai_sdk(request):
        return await ai_sdk_response(agent, request, **options)

    async def ag_ui(request):
        return await ag_ui_response(agent, request, **options)

    return Starlette(
        routes=[
            Route("/ai-sdk", ai_sdk, methods=["POST", "PUT"]),
            Route("/ai-sdk/{chat}/stream", ai_sdk),
            Route("/ag-ui", ag_ui, methods=["POST", "PUT"]),
        ]
    )


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        task = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            await task


@pytest.fixture
async def site():
    """Serves an agent on loopback, and gives an HTTP client for it."""
    async with AsyncExitStack() as stack:
        yield lambda agent, **options: stack.enter_async_context(serving(application(agent, **options)))
