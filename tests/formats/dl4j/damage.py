"""Seeded damage to DL4J's files. `FUZZ_ROUNDS=100 pytest -k damage` tries a hundred times more."""

import copy
import os

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
_WORDS = [b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0\0\0\0", b"\x80\0\0\0", b"\x7f\x80\0\1"]
_VALUES = [
    *(None, True, False, 0, -1, 1, 2, 7, 0.5, -0.0, 1e300, 10**9, 2**63, 10**400),
    *(float("inf"), "NaN", "", "input", "Same", "\x1b[2J\ud800", "a" * 3000),
    *([], [0], [-1, -1], [10**9] * 2, [10**9] * 3, [1] * 9, [[]], [None], ["a"], [0.5, 0.5]),
    *({}, {"a": {}}, {"@class": 1}, {"@class": "a.B"}, {"0": None}),
]


def damaged_bytes(data, random):
    """With a stretch cut off, dropped, doubled or overwritten, often in the headers."""
    at = random.randrange(random.choice([len(data), min(len(data), 160)]))
    end = at + random.choice([1, 2, 4, 8, 40])
    piece = random.choice(
        [b"", data[at:end] * 2, random.choice(_WORDS), *[random.randbytes(end - at)] * 3]
    )
    return data[:at] if random.random() < 0.1 else data[:at] + piece + data[end:]


def damaged_json(document, random):
    """With a value or two dropped, made absurd, or taken from elsewhere in the document."""
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2])):
        places = list(_places(document))
        (parent, key), (other, name) = random.choice(places), random.choice(places)
        if (draw := random.random()) < 0.1:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(other[name] if draw < 0.3 else random.choice(_VALUES))
    return document


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])
