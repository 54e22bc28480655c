import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lamina as lm


@pytest.fixture
def model(lamina, fruit):
    assert lamina("train fruit.csv --label size --epochs 1 -o m.lamina").status == 0
    return lm.load("m.lamina")


def test_predictions_are_the_networks_own(lamina, model):
    expected = model.predict("fruit.csv")
    rows = lamina("predict m.lamina fruit.csv").rows
    assert list(rows[0]) == ["prediction", "p_big", "p_small"]
    np.testing.assert_allclose([float(row["p_big"]) for row in rows], expected[:, 0], rtol=1e-6)
    records = lamina("predict m.lamina fruit.csv --json").json
    assert [one["prediction"] for one in records] == [
        ["big", "small"][i] for i in expected.argmax(1)
    ]


def test_kept_columns_stay_text(lamina, model):
    Path("new.csv").write_text("code,note,width,colour,weight\n007,=1+1,-2.5,red,1000\n")
    assert lamina("predict m.lamina new.csv --keep code").rows[0]["code"] == "007"
    assert lamina("predict m.lamina new.csv --keep-all -o out.csv").out == ""
    assert "\n007,'=1+1,-2.5,red,1000," in Path("out.csv").read_text()


def test_names_stay_text(lamina):
    names = ["=1+1", "[red]\x1b[2J", "\u202eb\u200cc"]
    rows = [f"{n % 4}.5,{names[n % 3]}" for n in range(30)]
    Path("odd.csv").write_text("\n".join(["@a\a,y", *rows]), "utf-8")
    printed = lamina("train odd.csv --label y --epochs 1").out + lamina("info model.lamina").out
    predicted = lamina("predict model.lamina odd.csv --keep-all")
    assert not set(printed + predicted.out) & set("\a\x1b\u202e")
    assert "classes: =1+1, [red]\\x1b[2J, \\u202eb\u200cc\n" in printed
    assert (predicted.rows[0]["'@a\\x07"], predicted.rows[0]["y"]) == ("0.5", "'=1+1")


def test_a_model_without_a_schema_takes_bare_numbers_in_its_own_axis_order(lamina, rng):
    net = lm.Sequential([lm.Conv2D(2, 2), lm.Output(3)], lm.Image(2, 3, 2, channels_first=True))
    net.save("bare.lamina")
    x = rng.random((4, 2, 2, 3))
    expected = net.predict(x)
    np.savetxt("flat.csv", x.reshape(4, -1), delimiter=",")
    np.savez("last.npz", x=np.moveaxis(x, 1, -1), y=expected.argmax(axis=1))
    for data in ("flat.csv", "last.npz"):
        found = [row["p_2"] for row in lamina(f"predict bare.lamina {data} --json").json]
        np.testing.assert_allclose(found, expected[:, 2], rtol=1e-5)
    assert lamina("evaluate bare.lamina last.npz --json").json["accuracy"] == 1


def test_a_model_without_a_schema_is_told_which_columns_to_leave_out(lamina):
    net = lm.Sequential([lm.Output(2)], 2)
    net.save("bare.lamina")
    Path("t.csv").write_text("a,note,b,y\n1.5,big,2,q\n3,small,4,p\n")
    refused = lamina("predict bare.lamina t.csv --ignore y").err
    assert "takes 2 columns in their order, but t.csv gives 4: a, note=big, note=small" in refused
    found = [
        row["p_1"]
        for row in lamina("predict bare.lamina t.csv --ignore y --ignore note --json").json
    ]
    np.testing.assert_allclose(found, net.predict([[1.5, 2], [3, 4]])[:, 1], rtol=1e-5)
    measured = lamina("evaluate bare.lamina t.csv --label y --ignore note --json")
    assert measured.json["loss"] == pytest.approx(net.loss([[1.5, 2], [3, 4]], [1, 0]))
    assert "taken for: p, q." in measured.err


def test_info_describes_the_layers_and_the_data(lamina, model):
    described = lamina("info m.lamina --json").json
    assert described["parameters"] == sum(one["parameters"] for one in described["layers"])
    assert described["parameters"] == len(model.params)
    assert "columns: width, colour, weight\n" in lamina("info m.lamina").out


def test_conversion_to_dl4j_and_back_keeps_the_outputs(lamina, rng):
    net = lm.Sequential([lm.Dense(4, "tanh"), lm.Output(2)], input=3)
    net.save("a.lamina")
    assert lamina("convert a.lamina b.zip").status == lamina("convert b.zip c.lamina").status == 0
    assert lamina("info b.zip --json").json["parameters"] == 26
    x = rng.random((5, 3))
    np.testing.assert_allclose(lm.load("c.lamina").predict(x), net.predict(x), rtol=1e-6)


def test_a_plain_model_goes_to_dl4j_and_the_default_one_says_so(lamina, model):
    assert "--plain" in lamina("convert m.lamina m.zip").err
    assert lamina("train fruit.csv --label size --epochs 2 --plain -o m.lamina").status == 0
    assert lamina("convert m.lamina m.zip").status == 0
    model = lm.load("m.lamina")
    x = model.schema.read("fruit.csv").arrays().x
    np.testing.assert_allclose(lm.load("m.zip").predict(x), model.predict(x), atol=1e-5)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train fruit.csv", 1, "--label: id, width, colour, size, weight"),
        ("train fruit.csv --label sise", 1, "no column 'sise'. Did you mean 'size'?"),
        ("train fruit.csv --label size -o fruit.csv", 1, "would destroy an input"),
        ("train fruit.csv --label size -o no/m.lamina", 1, "folder no does not exist"),
        ("train fruit.csv --label size -o m.onnx", 1, "lamina convert"),
        ("convert m.lamina m.zip --updater adan", 1, "Did you mean 'adam'?"),
        ("train fruit.csv --label size --epochs 0", 2, "--epochs"),
        ("train fruit.csv --lable size", 2, "--label"),
        ("train absent.csv --label size", 1, "There is no absent.csv"),
        ("predict fruit.csv m.lamina", 1, "fruit.csv"),
        ("predict m.lamina red.csv", 1, "red.csv has no column 'weight'"),
        ("predict m.lamina fruit.csv --keep name", 1, "no column 'name'"),
        ("evaluate m.lamina fruit.csv --label absent", 1, "no labels in a column 'absent'"),
        ("convert m.lamina m.txt", 1, "the suffix chooses the format"),
        ("info absent.lamina", 1, "absent.lamina"),
    ],
)
def test_a_mistake_gives_one_line(lamina, model, line, status, message):
    Path("red.csv").write_text("width,colour,\x1b[31m\a\n1,red,2\n")
    finished = lamina(line)
    (error,) = finished.err.splitlines()
    assert (finished.status, finished.out) == (status, "")
    assert error.startswith("error: ")
    assert error.isprintable()
    assert message in error


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        ("predict m.lamina fruit.csv", "charset_normalizer", "data"),
        ("train fruit.csv --label size --config c.yaml", "yaml", "data"),
        ("report m.lamina", "plotly", "report"),
        ("demo", "sklearn.datasets", "sklearn"),
    ],
)
def test_a_missing_extra_names_its_command(lamina, model, monkeypatch, line, module, extra):
    Path("c.yaml").write_text("epochs: 1")
    monkeypatch.setitem(sys.modules, module, None)
    assert lamina(line).err.endswith(f'pip install ".[{extra}]"\n')


def test_the_module_runs_and_a_closed_pipe_is_no_error_message(tmp_path):
    command = [sys.executable, "-m", "lamina", "schema"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"{\n"
        process.stdout.close()
        assert process.stderr.read() == b""
