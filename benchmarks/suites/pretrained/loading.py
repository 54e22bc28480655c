"""Fresh processes: the time to a first embedding, and the memory to load and predict."""

import json
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.checks import check_outputs
from benchmarks.results import Row, speed_against_peers
from benchmarks.session import Session, Timing
from benchmarks.suites.memory import memory_ratio
from benchmarks.suites.pretrained import sources
from benchmarks.suites.startup import run_program
from benchmarks.workers import Trace, confined

TEXT = "How long does a transfer take?"
FIRST = {
    "lamina": "import lamina\noutput = lamina.pretrained({folder!r}).predict([{text!r}])",
    "torch": "from sentence_transformers import SentenceTransformer\n"
    "output = SentenceTransformer({folder!r}, device='cpu').encode([{text!r}])",
}
PEAKS = """
import json, sys
import lamina as lm
from benchmarks.suites.memory import peak_bytes
source, text, copy = sys.argv[1:]
start = peak_bytes()
net = lm.load(source) if source.endswith(".lamina") else lm.pretrained(source)
net.predict([text])
loaded = peak_bytes()
net.predictor()([text])
print(json.dumps([net.params.nbytes, loaded - start, peak_bytes() - start]), flush=True)
if copy:
    net.save(copy)
"""


def rows(session: Session) -> Iterator[Row]:
    folder = str(sources.folder_of(sources.ENCODER))
    programs = {
        name: FIRST[name].format(folder=folder, text=TEXT) + "\nprint(output.tolist(), flush=True)"
        for name in session.among(*FIRST)
    }
    runs = {
        name: [run_program(session, name, program) for _ in range(3)]
        for name, program in programs.items()
    }
    check_outputs({name: each[0][1] for name, each in runs.items()})
    # The first run fills the file cache and compiles the bytecode.
    timings = {k: Timing([t for t, _ in each[1:]], Trace(None, 0, 0)) for k, each in runs.items()}
    yield speed_against_peers("MiniLM: start to first embedding", timings, at_least=5)
    saved = str(session.folder / "copy.lamina")
    for title, source, copy in (
        ("MiniLM", folder, saved),
        ("MiniLM, native file", saved, ""),
        ("SmolLM2", str(sources.folder_of(sources.DECODER)), ""),
    ):
        with confined(session.threads, {}):
            output = subprocess.check_output([sys.executable, "-c", PEAKS, source, TEXT, copy])
        weights, loaded, packed = json.loads(output)
        for name, peak, target in ("predict", loaded, 1.5), ("and predictor()", packed, 2.5):
            figures = {"growth": peak, "weights": weights}
            yield memory_ratio(f"{title}: load, {name}", figures, at_most=target)
