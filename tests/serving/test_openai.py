"""OpenAI's routes, through its own client."""

import json
import threading

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import lamina as lm

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}{{ m.content }}{% endfor %}"
HELLO = [{"role": "user", "content": "hi"}]


def bytewise():
    """A token for each byte, and token 256 to end."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    return tokenizer


def reciting(text, length=64, end_tokens=(256,)):
    """A model that says byte i of `text` at position i, and then the end token."""
    tokens = [*bytewise().encode(text).ids, 256]
    layers = [lm.Embedding(257, 257), lm.PositionEmbedding(length), lm.LossLayer("cross_entropy")]
    net = lm.Sequential(layers, input=lm.Tokens(), init=0)
    net[1].param_table["W"][range(len(tokens) - 1), tokens[1:]] = 30
    net.schema = lm.data.TextSchema(
        bytewise(), length, next_token=True, end_tokens=end_tokens, chat_template=TEMPLATE
    )
    return net


def client_of(served, key="unused"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{served.url}/v1", api_key=key, max_retries=0, http_client=direct
    )


def test_embeddings(serve):
    layers = [lm.Embedding(257, 8), lm.TransformerBlock(2), lm.GlobalAvgPool()]
    net, texts = lm.Sequential(layers, lm.Tokens(), seed=0), ["one", "déjà vu"]
    net.schema = lm.data.TextSchema(bytewise(), 32)
    served = serve(net, api_key="secret")
    with client_of(served, "secret") as client:
        assert [model.id for model in client.models.list()] == ["tiny"]
        for options in {}, {"encoding_format": "float", "dimensions": 8}:
            answer = client.embeddings.create(model="any", input=texts, **options)
            found = [one.embedding for one in answer.data]
            np.testing.assert_allclose(found, net.predict(texts), atol=1e-5)
            assert (answer.usage.prompt_tokens, answer.model) == (3 + 9, "tiny")
        assert len(client.embeddings.create(model="tiny", input="one").data) == 1
        for field, value in ("dimensions", 4), ("input", [[1, 2]]), ("input", []):
            with pytest.raises(openai.BadRequestError) as refusal:
                client.embeddings.create(**{"model": "tiny", "input": "a", field: value})
            assert refusal.value.param == field
    with client_of(served, "wrong") as client, pytest.raises(openai.AuthenticationError):
        client.embeddings.create(model="tiny", input="one")


def test_chat(serve):
    served = serve(reciting("uhiCafé, or tea?"))
    with client_of(served) as client:

        def reply(**options):
            """The text, the reason and the counts, which must be the same when streamed."""
            options = {"model": "tiny", "messages": HELLO} | options
            answer = client.chat.completions.create(**options)
            *chunks, last = client.chat.completions.create(
                **options, stream=True, stream_options={"include_usage": True}
            )
            choice, choices = answer.choices[0], [chunk.choices[0] for chunk in chunks]
            assert "".join(one.delta.content or "" for one in choices) == choice.message.content
            assert (choices[-1].finish_reason, last.usage) == (choice.finish_reason, answer.usage)
            counts = answer.usage.prompt_tokens, answer.usage.completion_tokens
            return choice.message.content, choice.finish_reason, counts

        assert reply(n=1, presence_penalty=0, tools=None) == ("Café, or tea?", "stop", (3, 15))
        assert reply(max_tokens=5) == reply(max_completion_tokens=5) == ("Café", "length", (3, 5))
        assert reply(stop=" or", temperature=0.1, seed=1) == ("Café,", "stop", (3, 9))
        parts = [{"role": "developer", "content": [{"type": "text", "text": "hiCa"}]}]
        assert reply(messages=parts, max_tokens=1)[0] == "f"
        assert reply(tools=[], tool_choice="none", store=False, max_tokens=5)[0] == "Café"
        assert client.models.retrieve("any/name").id == "tiny"
    neutral = {"best_of": 1, "echo": False, "logit_bias": {}, "suffix": ""}
    for fields in {"prompt": "uhiCafé,"}, {"prompt": ["uhiCafé,"], **neutral}:
        assert served.ask("/v1/completions", fields).json["choices"][0]["text"] == " or tea?"
    for prompt in ["a", "b"], [], [1], 1:
        assert served.ask("/v1/completions", {"prompt": prompt}).refusal == (400, "prompt")
    assert "/v1/chat/completions" in served.ask("/docs").text


def test_what_is_not_supported_is_refused_by_name(serve):
    served = serve(reciting("text"), tokens=100)
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    for status, field, fields in [
        (400, "n", {"n": 2}),
        (400, "tools", {"tools": [{"type": "function"}]}),
        (400, "logit_bias", {"logit_bias": {"1": 5}}),
        (400, "response_format", {"response_format": {"type": "json_object"}}),
        (400, "temperature", {"temperature": float("nan")}),
        (400, "stop[0]", {"stop": ""}),
        (400, "messages[0].content", {"messages": [image]}),
        (400, "messages[0].content", {"messages": [{"role": "user", "content": "\ud800"}]}),
        (413, "max_tokens", {"max_tokens": 101}),
        (413, "messages", {"messages": [{"role": "user", "content": "x" * 63}], "stream": True}),
    ]:
        answer = served.ask("/v1/chat/completions", {"messages": HELLO} | fields)
        assert answer.refusal == (status, field)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(serve, stream):
    served, release = serve(reciting("x" * 64, end_tokens=()), tokens=10**9), threading.Event()
    served.service.generating.submit(release.wait, 60)
    body = json.dumps({"messages": HELLO, "max_tokens": 10_000, "stream": stream})
    with served.connect() as connection:
        connection.request(
            "POST", "/v1/chat/completions", body, {"Content-Type": "application/json"}
        )
        served.wait_for(lambda: served.metric("lamina_queued_requests"))
    release.set()
    served.wait_for(lambda: not served.metric("lamina_queued_requests"))
    assert served.metric("lamina_generated_tokens_total") < 10_000
    answer = served.ask("/v1/chat/completions", {"messages": HELLO, "max_tokens": 2})
    assert answer.json["choices"][0]["message"]["content"] == "xx"
