"""POST /v1/chat/completions and /v1/completions."""

import asyncio
import functools
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Send

from lamina.data.texts.items import Chat
from lamina.data.texts.schema import TextSchema
from lamina.errors import DataError
from lamina.execution.generation import Generation
from lamina.serving.limits import CHARACTERS_PER_TOKEN, RequestError
from lamina.serving.openai_forms import ChatRequest, CompletionRequest
from lamina.serving.page import documented
from lamina.serving.parsing import parsed_object, validated
from lamina.serving.service import Service

# Replies that take turns, a token each. Each holds a cache of keys and values; the others wait.
_AT_ONCE = 4
_DEFAULT_TOKENS = 1024

_CHAT, _COMPLETION = TypeAdapter(ChatRequest), TypeAdapter(CompletionRequest)


def add_routes(router: APIRouter, service: Service) -> None:
    schema, turns = service.schema, asyncio.Semaphore(_AT_ONCE)
    if not service.is_language_model or not isinstance(schema, TextSchema):
        return

    async def answer(request: Request, adapter: TypeAdapter[Any]) -> Response:
        read = functools.partial(_Reply, service, schema, adapter)
        reply = await service.decoded(read, request.scope["body"])
        pieces = reply.pieces(request, turns)
        if reply.form.stream:
            return _EventStream(reply.events(pieces), headers={"Cache-Control": "no-cache"})
        text = "".join([piece async for piece in pieces])
        return Response(to_json(reply.completed(text)), media_type="application/json")

    sample = {"prompt": "Once upon a time", "max_tokens": 32}

    @router.post("/v1/completions", openapi_extra=documented(_COMPLETION.json_schema(), sample))
    async def completions(request: Request) -> Response:
        """The continuation of a text, as in OpenAI's API."""
        return await answer(request, _COMPLETION)

    sample = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32}
    extra, has_template = documented(_CHAT.json_schema(), sample), bool(schema.chat_template)

    @router.post("/v1/chat/completions", openapi_extra=extra, include_in_schema=has_template)
    async def chat_completions(request: Request) -> Response:
        """The reply to a conversation, as in OpenAI's API."""
        return await answer(request, _CHAT)


class _Reply:
    """One request's generation, which is checked at once and computed only as it is read."""

    def __init__(
        self, service: Service, schema: TextSchema, adapter: TypeAdapter[Any], body: bytes
    ) -> None:
        self.form: ChatRequest | CompletionRequest = validated(adapter, parsed_object(body))
        self._service, self._is_chat = service, isinstance(self.form, ChatRequest)
        self._generation = self._started(schema)
        self._identity = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": service.name,
        }

    def _started(self, schema: TextSchema) -> Generation:
        form, limit = self.form, self._service.limits.tokens
        prompt: str | Chat
        if isinstance(form, ChatRequest):
            roles = ("system" if one.role == "developer" else one.role for one in form.messages)
            pairs = zip(roles, form.messages, strict=True)
            field, prompt = "messages", Chat({"role": r, "content": m.content} for r, m in pairs)
            characters = sum(CHARACTERS_PER_TOKEN + len(one.content) for one in form.messages)
        else:
            field, prompt, characters = "prompt", form.prompt, len(form.prompt)
        option = "max_completion_tokens" if getattr(form, "max_completion_tokens", 0) else None
        tokens = getattr(form, option or "max_tokens") or min(_DEFAULT_TOKENS, limit)
        if tokens > limit:
            raise RequestError(option or "max_tokens", f"--max-tokens is {limit:,}.", 413)
        # A model without an end token goes on from the end of a prompt of any length.
        most = min(limit, schema.length - 1) if schema.end_tokens else limit
        try:
            if characters > CHARACTERS_PER_TOKEN * most or len(schema.prompt(prompt)) > most:
                raise RequestError(field, f"It is longer than the limit of {most:,} tokens.", 413)
            sampling = form.model_dump(include={"temperature", "top_k", "top_p", "seed"})
            generation: Generation = self._service.predictor.generate(
                prompt, tokens, stop=tuple(form.stop), stream=True, **sampling
            )
        except DataError as error:
            raise RequestError(field, str(error)) from None
        return generation

    async def pieces(self, request: Request, turns: asyncio.Semaphore) -> AsyncGenerator[str, None]:
        service, generation, loop = self._service, self._generation, asyncio.get_running_loop()
        async with turns:
            try:
                while not await request.is_disconnected():
                    piece = await loop.run_in_executor(service.generating, next, generation, None)
                    if piece is None:
                        return
                    yield piece
                raise ClientDisconnect
            finally:
                service.metrics.generated.inc(generation.new_tokens)

    def completed(self, text: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": text}
        content = {"message": message} if self._is_chat else {"text": text}
        choice = _choice(content, self._generation.result.finish_reason)
        return self._object("chat.completion", [choice], usage=self._usage())

    async def events(self, pieces: AsyncGenerator[str, None]) -> AsyncGenerator[bytes, None]:
        def event(choices: list[Any], **more: Any) -> bytes:
            return b"data: %b\n\n" % to_json(self._object("chat.completion.chunk", choices, **more))

        def delta(reason: str | None = None, **fields: str) -> bytes:
            content = {"delta": fields} if self._is_chat else {"text": fields.get("content", "")}
            return event([_choice(content, reason)])

        async with aclosing(pieces):
            if self._is_chat:
                yield delta(role="assistant", content="")
            async for piece in pieces:
                yield delta(content=piece)
        yield delta(self._generation.result.finish_reason)
        if self.form.stream_options.include_usage:
            yield event([], usage=self._usage())
        yield b"data: [DONE]\n\n"

    def _object(self, chat_kind: str, choices: list[Any], **more: Any) -> dict[str, Any]:
        kind = chat_kind if self._is_chat else "text_completion"
        return {**self._identity, "object": kind, "choices": choices, **more}

    def _usage(self) -> dict[str, int]:
        prompt, new = self._generation.prompt_tokens, self._generation.new_tokens
        return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}


def _choice(content: dict[str, Any], finish_reason: str | None) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


class _EventStream(StreamingResponse):
    """Closes its source as soon as the client leaves, which gives the next reply its turn."""

    media_type = "text/event-stream"
    body_iterator: AsyncGenerator[bytes, None]

    async def stream_response(self, send: Send) -> None:
        async with aclosing(self.body_iterator):
            with suppress(ClientDisconnect):
                await super().stream_response(send)
