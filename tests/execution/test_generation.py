"""`generate`, against a loop that runs `predict` on the whole sequence for each token."""

import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import lamina as lm

SIZE = 23
BODIES = {
    "rotary": [lm.TransformerBlock(2, causal=True, rotary=True, kv_heads=1)] * 2,
    "positions": [lm.PositionEmbedding(400), lm.TransformerBlock(2, causal=True)],
    "lstm": [lm.LSTM(16)],
    "convolution": [lm.Conv1D(16, 3, padding="causal", activation="tanh")],
    "last step": [lm.LastTimeStep(lm.GRU(16))],
}


def model(body, size=SIZE):
    layers = [lm.Embedding(size, 16), *body, lm.Output(size)]
    net = lm.Sequential(layers, input=lm.Tokens(), dtype="float64", seed=0)
    net.params = np.random.default_rng(0).normal(0, 0.7, len(net.params))
    return net


def greedy(net, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(net.predict([tokens]).reshape(-1, SIZE)[-1].argmax()))
    return tokens[len(prompt) :]


def bytewise():
    """A token for each byte, and token 256 to end."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    return tokenizer


def reciting(text, length=64, **fields):
    """A model that says byte i of `text` at position i, and then the end token."""
    tokens = [*bytewise().encode(text).ids, 256]
    layers = [lm.Embedding(257, 257), lm.PositionEmbedding(length), lm.LossLayer("cross_entropy")]
    net = lm.Sequential(layers, input=lm.Tokens(), init=0)
    net[1].param_table["W"][range(len(tokens) - 1), tokens[1:]] = 30
    net.schema = lm.data.TextSchema(
        bytewise(), length, next_token=True, **{"end_tokens": (256,)} | fields
    )
    return net


@pytest.mark.parametrize("body", BODIES)
def test_a_batch_of_prompts_gets_each_ones_greedy_tokens(body):
    net, random = model(BODIES[body]), np.random.default_rng(1)
    prompts = [random.integers(SIZE, size=size).tolist() for size in (1, 7, 300)]
    expected = [greedy(net, prompt, 4) for prompt in prompts]
    assert net.generate(prompts, 4) == expected
    assert net.predictor().generate(prompts[1], 4) == expected[1]


def test_more_prompts_than_a_batch_and_several_threads():
    net = model(BODIES["lstm"])
    prompts = [[first, 3] for first in range(SIZE)]
    expected = [greedy(net, prompt, 3) for prompt in prompts]
    assert net.generate(prompts, 3) == expected
    predictor = net.predictor()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda one: predictor.generate(one, 3), prompts)) == expected


def test_a_model_with_no_end_goes_on_from_the_later_half_of_its_context():
    net = model([lm.PositionEmbedding(8), lm.TransformerBlock(2, causal=True)])
    expected = []
    for prompt in [1, 2, 3], [4, 5, 6, 7, 8, 9]:
        tokens = [*prompt, *greedy(net, prompt, 9 - len(prompt))]
        tokens += greedy(net, tokens[-4:], 5)
        expected.append(tokens[len(prompt) :][:8])
    assert net.generate([[1, 2, 3], [4, 5, 6, 7, 8, 9]], 8) == expected


@pytest.mark.parametrize("head", [lm.LossLayer("cross_entropy"), lm.ActivationLayer("identity")])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 0.75, "temperature": 0.5}, [0, 16, 0, 9]),
        ({}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(head, options, weights):
    net = lm.Sequential([lm.Embedding(4, 4), head], input=lm.Tokens())
    net[0].param_table["W"][:] = np.log([1, 4, 2, 3])
    drawn = net.generate([[0]] * 16, 100, seed=0, **options)
    counts = Counter(token for row in drawn for token in row)
    shares = np.array([counts[token] for token in range(4)]) / 1600
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.04)
    assert (shares > 0).tolist() == [weight > 0 for weight in weights]


def test_a_seed_repeats_the_draws():
    net = model(BODIES["lstm"])
    first, again, other = (net.generate([1], 20, temperature=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert net.generate([[1], [2, 3]], 20, temperature=2, seed=1)[0] == first


def test_text_ends_at_an_end_token_a_stop_text_or_a_limit():
    net = reciting("one, two, three")
    text = net.generate("one")
    assert (text, text.finish_reason, text.prompt_tokens) == (", two, three", "stop", 3)
    assert text.tokens == (*bytewise().encode(", two, three").ids, 256)
    assert pickle.loads(pickle.dumps(text)).tokens == text.tokens
    short = net.generate(["one", "one, two, thre"], 5)
    assert [(one, one.finish_reason) for one in short] == [(", two", "length"), ("e", "stop")]
    pieces = list(net.generate("one", stop=["o, th", "x"], stream=True))
    assert pieces == [",", " ", "t", "w"]
    assert list(net.generate("one", stop="two!", stream=True))[2] == "two,"
    assert net.generate("one", 0) == ""


def test_pieces_hold_whole_characters():
    net = reciting("a é😀!")
    pieces = net.generate("a", stream=True)
    assert list(pieces) == [" ", "é", "😀", "!"]
    assert (pieces.result, len(pieces.result.tokens)) == (" é😀!", 9)
    assert net.generate("a", 5) == " é"


def test_the_context_limits_a_model_that_has_an_end():
    net = reciting("abcdefgh", length=8)
    net[1].param_table["W"][7] = 0
    text = net.generate(["abc", "abcdefg"])
    assert [(one, one.finish_reason) for one in text] == [("defgh", "length"), ("h", "length")]
    with pytest.raises(lm.DataError, match="has 8 tokens, which leaves no room"):
        net.generate("abcdefgh", stream=True)


TEMPLATE = """{% for m in messages %}
    {% if m.role == 'tool' %}{{ raise_exception('No tools.') }}{% endif %}
{{m.role[0]}}{% generation %}{{ m.content | tojson }}{% endgeneration %}{{ eos_token }}{% endfor %}
{% if add_generation_prompt %}a{% endif %}"""


def test_messages_go_through_the_chat_template():
    fields = {"chat_template": TEMPLATE, "special_tokens": {"eos_token": "<end>"}}
    net, messages = reciting('u"<é"<end>aYes', **fields), [{"role": "user", "content": "<é"}]
    assert net.schema.render(messages) == 'u"<é"<end>a'
    assert net.generate(messages) == "Yes"
    assert net.generate([messages, messages]) == ["Yes", "Yes"]
    with pytest.raises(lm.DataError, match="No tools"):
        net.generate([{"role": "tool", "content": ""}])
    batch = net.schema.read([[*messages, {"role": "assistant", "content": "No"}]]).arrays()
    assert batch.y[batch.label_mask > 0].tolist() == bytewise().encode('"No"<end>').ids


@pytest.mark.parametrize("template", ["{{ messages.__class__.__name__ }}", "{{ messages.pop() }}"])
def test_a_template_stays_in_its_sandbox(template):
    with pytest.raises(lm.DataError, match="unsafe"):
        reciting("a", chat_template=template).generate([{"role": "user", "content": "a"}])


def test_what_cannot_be_generated_is_refused():
    net = model(BODIES["lstm"])
    with pytest.raises(lm.DataError, match="no tokenizer"):
        net.generate("a")
    with pytest.raises(lm.DataError, match="Expected a prompt"):
        net.generate([])
    with pytest.raises(lm.DataError, match="from 0 to 22"):
        net.generate([1, 99])
    with pytest.raises(lm.ConfigError, match="top_p"):
        net.generate([1], top_p=0)
    with pytest.raises(lm.ConfigError, match="needs a language model"):
        net.replace(-1, lm.Output(2)).generate([1])
