"""`lamina serve`."""

import os
from contextlib import closing
from typing import Annotated, Literal

from typer import Option

from lamina.cli import options
from lamina.cli.output import tell
from lamina.extras import require
from lamina.formats.hub_names import hub_name
from lamina.serving.limits import Limits


def serve(
    model: options.Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs an API key or --no-api-key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar="LAMINA_API_KEY", metavar="KEY", help="The bearer token that requests need."),
    ] = None,
    no_api_key: Annotated[
        bool, Option("--no-api-key", help="Let anyone who reaches the address use the model.")
    ] = False,
    precision: Annotated[
        Literal["float32", "bfloat16", "int8"] | None,
        Option(help="Of the large products. By default, the model's."),
    ] = None,
    max_body: Annotated[
        int, Option(min=1, metavar="BYTES", help="The size of a request.")
    ] = Limits.body,
    max_batch: Annotated[
        int, Option(min=1, metavar="N", help="The examples in a request.")
    ] = Limits.batch,
    max_tokens: Annotated[
        int, Option(min=1, metavar="N", help="The tokens in a text or reply, or a series' steps.")
    ] = Limits.tokens,
    max_queue: Annotated[
        int, Option(min=1, metavar="N", help="The requests at once.")
    ] = Limits.queue,
    truncate: Annotated[
        bool, Option("--truncate", help="Cut a text that is too long, instead of refusing it.")
    ] = False,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
) -> None:
    """Answer HTTP requests with a model: /predict, and OpenAI's embeddings and chat."""
    for module in "fastapi", "prometheus_client", "uvicorn":
        require(module, "serve")
    from lamina.serving import server
    from lamina.serving.service import Service

    # Texts are encoded one at a time, and the cores are for the model.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    limits = Limits(max_body, max_batch, max_tokens, max_queue, truncate)
    # Clients see the name, and need not see the folders above a file.
    name = model.resolve().name if model.exists() else hub_name(model.as_posix()) or model.name
    listener, access = server.listen(host, port, api_key, no_api_key)
    with listener:
        service = Service(
            options.load(model, dl4j_version, normalizer_file), name, limits, precision
        )
        with closing(service):
            service.warm_up()
            ready = f"Serving {name} on {server.url_of(listener)}, where /docs describes it."
            server.run(server.create_server(service, access), listener, lambda: tell(ready))
