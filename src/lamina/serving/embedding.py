"""POST /v1/embeddings."""

import base64
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter

from lamina.data.texts.schema import TextSchema
from lamina.nn.losses.contrastive import Contrastive
from lamina.serving.encoders import TextEncoder
from lamina.serving.limits import RequestError
from lamina.serving.openai_forms import EmbeddingRequest
from lamina.serving.page import documented
from lamina.serving.parsing import parsed_object, validated
from lamina.serving.runner import Job
from lamina.serving.service import Service

_FORM = TypeAdapter(EmbeddingRequest)


def add_routes(router: APIRouter, service: Service) -> None:
    if not (width := _embedding_width(service)):
        return

    def read(body: bytes) -> tuple[Job, str]:
        form = validated(_FORM, parsed_object(body))
        if form.dimensions not in (None, width):
            raise RequestError("dimensions", f"Only the model's own {width} are supported.")
        return Job(service.encoder.encode(form.input, "input"), "input"), form.encoding_format

    def write(job: Job, outputs: list[dict[str, np.ndarray]], encoding: str) -> dict[str, Any]:
        data = []
        for at, (y,) in enumerate(one.values() for one in outputs):
            packed = encoding == "base64"
            vector = base64.b64encode(y.astype("<f4").tobytes()).decode() if packed else y.tolist()
            data.append({"object": "embedding", "index": at, "embedding": vector})
        tokens = sum(len(example[service.encoder.input]) for example in job.examples)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": service.name, "usage": usage}

    extra = documented(_FORM.json_schema(), {"input": ["A text", "Another"]})

    @router.post("/v1/embeddings", openapi_extra=extra)
    async def embeddings(request: Request) -> Response:
        """An embedding for each text, as in OpenAI's API."""
        job, encoding = await service.decoded(read, request.scope["body"])
        outputs = await service.batcher.outputs(job)
        return await service.response(lambda: write(job, outputs, encoding), width * len(outputs))


def _embedding_width(service: Service) -> int | None:
    """That of a text model's one vector, unless it predicts labels."""
    blueprint, schema = service.blueprint, service.schema
    if not isinstance(service.encoder, TextEncoder) or not isinstance(schema, TextSchema):
        return None
    shape, *others = (blueprint.shapes[name] for name in blueprint.outputs)
    losses = [getattr(blueprint.by_name[name].layer, "loss", None) for name in blueprint.heads]
    predicts = schema.knows_labels or not all(isinstance(one, Contrastive) for one in losses)
    is_vector = not others and len(shape) == 1 and not shape.series and shape[0] != 1
    return shape[0] if is_vector and not predicts and not schema.next_token else None
