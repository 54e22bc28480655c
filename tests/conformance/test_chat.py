"""Conversations and batches of prompts, against transformers on a published model."""

import os

import pytest

import lamina as lm

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LAMINA_ORACLES"), reason="run by `make conformance`"),
    pytest.mark.filterwarnings("ignore:::(torch|transformers)", "ignore::DeprecationWarning"),
]

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = [
    [{"role": "user", "content": "What is 2 + 2?"}],
    [
        {"role": "system", "content": "Answer in French."},
        {"role": "user", "content": "Hello 👋"},
        {"role": "assistant", "content": "Bonjour !"},
        {"role": "user", "content": "Name a river that runs through a <b>capital</b>."},
    ],
]


def test_a_batch_of_conversations_gets_the_tokens_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    answers = lm.pretrained(NAME).generate(CHATS, tokens=16)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    for chat, answer in zip(CHATS, answers, strict=True):
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        length = prompt["input_ids"].shape[1]
        tokens = model.generate(**prompt, max_new_tokens=16, do_sample=False)[0, length:].tolist()
        assert (answer.prompt_tokens, list(answer.tokens)) == (length, tokens)
        assert answer == tokenizer.decode(tokens, skip_special_tokens=True)
