"""Writes `decoded.json`: transformers' greedy tokens from the tiny GPT-2, under several settings.

Run it from `tests`, as `python -m formats.hub.record_decoding`.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import transformers
from formats.hub.comparing import TEXTS


def main():
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(Path(__file__).with_name("recorded.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
        tokenizer = transformers.AutoTokenizer.from_pretrained(f"{folder}/gpt2")
        model = transformers.AutoModelForCausalLM.from_pretrained(f"{folder}/gpt2")

    def greedy(**settings):
        prompts = [tokenizer(text, return_tensors="pt") for text in TEXTS[::2]]
        return [
            model.generate(**one, max_new_tokens=10, **settings)[
                0, one.input_ids.shape[1] :
            ].tolist()
            for one in prompts
        ]

    usual = greedy()[1]
    cases = [
        {"repetition_penalty": 1.1},
        {"repetition_penalty": 0.7, "no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": usual[:1]},
        {"begin_suppress_tokens": usual[:1]},
        {"bad_words_ids": [usual[1:3]]},
        {"eos_token_id": usual[0], "min_new_tokens": 3},
        {"eos_token_id": usual[0], "min_length": 6},
    ]
    lines = [json.dumps([one, greedy(**one)]) for one in cases]
    Path(__file__).with_name("decoded.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print("Without any settings:", greedy())


if __name__ == "__main__":
    main()
