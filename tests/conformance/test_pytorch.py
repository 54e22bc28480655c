"""`lm.from_torch` and `to_torch`, against PyTorch's own training."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest

import lamina as lm

if not os.environ.get("LAMINA_ORACLES"):
    pytest.skip("run by `make conformance`", allow_module_level=True)

import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:::(torch|transformers|timm)")

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=0.3), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, groups=2), nn.BatchNorm2d(8))
        self.plain = nn.BatchNorm1d(8, affine=False)
        self.head, self.unused = nn.Linear(8, 3), nn.Linear(2, 2)
        self.stem[0].weight.requires_grad = False

    def forward(self, image):
        x = self.stem(image)
        return self.head(self.plain((x + self.block(x)).amax((2, 3))))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8, 3), nn.Linear(8, 11, bias=False)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.head.weight, self.temperature = self.embed.weight, nn.Parameter(torch.tensor(0.5))

    def forward(self, tokens, present):
        x = self.block(self.embed(tokens), src_key_padding_mask=present == 0)
        return self.head(x[:, 0]) / self.temperature


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0][:, -1]


class Detaching(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(3, 4), nn.Linear(4, 3)

    def forward(self, x):
        h = self.inner(x).tanh()
        with torch.no_grad():
            largest = self.inner(x).max(1, keepdim=True).values
        rounded = h + (h.round() - h).detach()
        return self.head(rounded * largest + h.data) + h @ self.head.weight.detach().T


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def texts(batch, length):
    present = np.arange(length) < RNG.integers(2, length + 1, (batch, 1))
    return {"tokens": RNG.integers(11, size=(batch, length)), "present": present * 1}


def as_torch(inputs):
    return {name: torch.from_numpy(x) for name, x in inputs.items()}


def assert_same_state(module, expected, **tolerance):
    for name, tensor in expected.state_dict().items():
        if tensor.is_floating_point():
            found = module.state_dict()[name]
            np.testing.assert_allclose(found, tensor, err_msg=name, **tolerance)


@pytest.mark.parametrize(
    ("kind", "inputs", "free_axes"),
    [
        (Convolutional, lambda n: {"image": floats(n, 3, 7, 7)}, ()),
        (Tied, lambda n: texts(n, n + 3), (1,)),
        (Recurrent, lambda n: {"x": floats(n, 4, 3)}, ()),
        (Detaching, lambda n: {"x": floats(n, 3)}, ()),
    ],
)
def test_trains_as_pytorch_does(kind, inputs, free_axes, tmp_path):
    module = kind()
    reference = copy.deepcopy(module)
    net = lm.from_torch(module, inputs(1), free_axes=free_axes, updater=lm.Sgd(0.1))
    net = net.append(lm.LossLayer("cross_entropy", "softmax"))
    assert all(each.training for each in module.modules())
    assert_same_state(module, reference, rtol=0)

    optimizer = torch.optim.SGD(reference.parameters(), 0.1)
    for size in (5, 4, 6):
        x, y = inputs(size), RNG.integers(3, size=size)
        loss = nn.functional.cross_entropy(reference(**as_torch(x)), torch.from_numpy(y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert net.step(x, y) == pytest.approx(loss.item(), rel=1e-4)

    net.save(tmp_path / "net.lamina")
    lm.load(tmp_path / "net.lamina").to_torch(module)
    assert_same_state(module, reference, rtol=1e-4, atol=1e-5)
    expected = reference.eval()(**as_torch(x)).softmax(-1).detach()
    np.testing.assert_allclose(net.predict(x), expected, atol=1e-5)


def test_a_backward_of_its_own_is_refused():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, g: -g)

    class Adversary(nn.Linear):
        def forward(self, x):
            return Reversal.apply(super().forward(x)).tanh()

    with pytest.raises(lm.FormatError, match="Reversal has a backward of its own"):
        lm.from_torch(Adversary(3, 2), floats(2, 3))


@pytest.mark.parametrize("name", ["mobilenet_v3", "bert"])
def test_an_architecture_gets_all_of_pytorchs_gradients(name):
    from benchmarks.imported.architectures import build

    module, inputs = build(name)
    for each in module.double().modules():
        if isinstance(each, nn.Dropout):
            each.p = 0.0
    inputs = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    net = lm.from_torch(module, inputs, dtype="float64")
    assert not any(each.training for each in module.modules())
    y = module.train()(**inputs)
    y.backward(epsilon := torch.randn_like(y))
    net.backprop({key: x.numpy() for key, x in inputs.items()}, epsilon.numpy())
    net.params = net.gradients
    net.to_torch(gradients := copy.deepcopy(module))
    for (key, w), found in zip(module.named_parameters(), gradients.parameters(), strict=True):
        if w.grad is not None:
            margin = 1e-4 * w.grad.abs().max().item() + 1e-9
            np.testing.assert_allclose(found.detach(), w.grad, rtol=0, atol=margin, err_msg=key)


class Scaled(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.gain, self.then = nn.Parameter(torch.ones(())), then

    def forward(self, x):
        return self.then(x * self.gain)


def stochastic_depth():
    from torchvision.ops import StochasticDepth

    return StochasticDepth(0.25, "row")


@pytest.mark.parametrize(
    ("make", "shared_axes"),
    [
        (lambda: nn.Dropout(0.25), ()),
        (lambda: nn.Dropout2d(0.25), (2, 3)),
        (stochastic_depth, (1, 2, 3)),
    ],
)
def test_dropout_acts_only_in_training(make, shared_axes):
    x = np.ones((2000, 3, 2, 2), np.float32)
    net = lm.from_torch(Scaled(make()).eval(), x[:2])
    np.testing.assert_allclose(net.predict(x), x, rtol=1e-6)
    kept = net.backprop(x, x) * 0.75
    np.testing.assert_allclose(kept, kept > 0.5, atol=1e-6)
    assert kept.mean() == pytest.approx(0.75, abs=0.04)
    assert not np.ptp(kept, axis=shared_axes).any()


def test_a_batch_norm_in_evaluation_mode_keeps_its_statistics():
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3))
    net = lm.from_torch(module, floats(2, 3)).append(lm.LossLayer("mse"))
    net.step(floats(9, 3), floats(9, 3))
    net.to_torch(module)
    assert not module[1].running_mean.any()
    assert module[2].running_mean.all()


class Auxiliary(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {"y": y * 2 if self.training else y, "size": y.norm(dim=1)}


def test_code_that_asks_for_the_mode_predicts_as_in_evaluation():
    module, x = Auxiliary(3, 2), floats(4, 3)
    with pytest.warns(UserWarning, match="runs as in evaluation mode"):
        found = lm.from_torch(module, x).predict(x)
    for name, y in module.eval()(torch.from_numpy(x)).items():
        np.testing.assert_allclose(found[name], y.detach(), atol=1e-6)


def test_what_cannot_be_exported_is_refused():
    module = Scaled(lambda x: x if x.sum() > 0 else -x).eval()
    with pytest.raises(lm.FormatError, match="PyTorch cannot export"):
        lm.from_torch(module, floats(2, 3))
    assert not module.training
    with pytest.raises(lm.ConfigError, match=r"Expected a torch\.nn\.Module, got str"):
        lm.from_torch("model.pt", floats(2, 3))


def test_a_module_that_does_not_match_is_left_alone():
    source = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    net = lm.from_torch(source, floats(2, 3))
    for layers, message in [
        ([nn.Linear(4, 5)], r"1\.weight has shape \(5, 4\) there"),
        ([], r"the module lacks .*1\.weight"),
        ([nn.Linear(4, 2), nn.Linear(2, 2)], r"the network lacks 2\.weight, 2\.bias"),
    ]:
        module = nn.Sequential(nn.Linear(3, 4), *layers)
        before = copy.deepcopy(module)
        with pytest.raises(lm.ConfigError, match=message):
            net.to_torch(module)
        assert_same_state(module, before, rtol=0)
    net.append(lm.Output(7)).to_torch(module, strict=False)
    assert_same_state(module[:2], source, rtol=0)
    with pytest.raises(lm.ConfigError, match="the module lacks"):
        lm.Sequential([lm.Output(4)], input=3).to_torch(module, strict=False)


def test_dropout_between_recurrent_layers_acts():
    class Stack(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    x = np.ones((8, 2, 3), np.float32)
    net = lm.from_torch(Stack(3, 9, 2, batch_first=True, dropout=0.5), x)
    assert np.ptp(net.predict(x), axis=0).max() < 1e-6
    assert np.ptp(net.backprop(x, np.ones((8, 2, 9))), axis=0).max() > 1e-3


def test_a_model_of_transformers_needs_no_wrapper():
    import transformers

    sizes = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8, "vocab_size": 11}
    config = transformers.DistilBertConfig(**sizes, initializer_range=0.5)
    module = transformers.DistilBertForSequenceClassification(config).eval()
    first, x = (
        dict(zip(["input_ids", "attention_mask"], texts(*shape).values(), strict=True))
        for shape in [(2, 5), (3, 9)]
    )
    net = lm.from_torch(module, as_torch(first), free_axes=[1])
    np.testing.assert_allclose(net.predict(x), module(**as_torch(x)).logits.detach(), atol=1e-5)


def test_the_manuals_example():
    page = Path(__file__).parents[2] / "docs" / "importing" / "pytorch.md"
    exec(page.read_text("utf-8").split("```")[1].removeprefix("py"), {})
