"""The ASGI application: the routes that suit the model, behind the gate."""

import time
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from lamina.serving import embedding, generating, predicting
from lamina.serving.gate import CLIENT_LEFT, Access, Gate, error_response
from lamina.serving.limits import RequestError
from lamina.serving.page import page
from lamina.serving.service import Service


def create_app(service: Service, access: Access) -> ASGIApp:
    limits, started = service.limits, int(time.time())
    description = (
        f"Served by Lamina. A request may have {limits.body:,} bytes and {limits.batch:,} examples."
    )
    # FastAPI's own pages load their scripts from other sites.
    app = FastAPI(title=service.name, description=description, docs_url=None, redoc_url=None)
    for routes in predicting, embedding, generating:
        routes.add_routes(app.router, service)

    model = {"id": service.name, "object": "model", "created": started, "owned_by": "lamina"}

    @app.get("/v1/models")
    async def models() -> Any:
        """The one model, as in OpenAI's API."""
        return {"object": "list", "data": [model]}

    @app.get("/v1/models/{name:path}", include_in_schema=False)
    async def named_model() -> Any:
        return model

    @app.get("/health")
    async def health() -> Any:
        """Answers once the model is ready. It needs no API key."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """Counts and times, for Prometheus."""
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(service.metrics.registry), headers={"Content-Type": kind})

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return page(app.openapi())

    @app.get("/", include_in_schema=False)
    async def root() -> Response:
        return RedirectResponse("docs")

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            routes = [f"{m.upper()} {p}" for p, one in app.openapi()["paths"].items() for m in one]
            problem = f"{error.detail}. This model answers {', '.join(routes)}."
            error = RequestError(None, problem, error.status_code)
        return (
            error_response(error) if isinstance(error, RequestError) else Response(b"", CLIENT_LEFT)
        )

    for kind in RequestError, HTTPException, ClientDisconnect:
        app.add_exception_handler(kind, refuse)
    return Gate(app, {*app.openapi()["paths"], "/docs"}, access, limits, service.metrics)
