"""LoRA on the real SmolLM2-135M-Instruct."""

import json
import random

import pytest
import torch

import plait
from peer import open_peer
from stand_ins import write_lines

NAMES = "Anna Ben Carla David Emma Frank Grace Henry Irene Jack Karen Leo Maria Nick Olga Paul"
CITIES = "Paris Rome Berlin Madrid Boston Tokyo Oslo Vienna Dublin Cairo Lima Sydney Athens Delhi"
SENTENCES = [
    "{name} is {age} and lives in {city}.",
    "In {city} I met {name}, aged {age}.",
    "At {age}, {name} moved to {city}.",
]


def write_people(folder, count):
    """Sentences, each answered by its facts in a fixed layout. The test's are new to the model."""
    chance, names, cities, data = random.Random(0), NAMES.split(), CITIES.split(), {}
    for split, size in [("train", count), ("valid", 8), ("test", 20)]:
        part = slice(-4, None) if split == "test" else slice(-4)
        lines = []
        for _ in range(size):
            facts = {"name": chance.choice(names[part]), "city": chance.choice(cities[part])}
            facts["age"] = chance.randint(18, 90)
            prompt = chance.choice(SENTENCES).format(**facts)
            answer = "{city} | {name} | {age}".format(**facts)
            lines.append({"system": "Go.", "prompt": prompt, "answer": answer})  # for fewer tokens
        write_lines(file := folder / f"{split}.jsonl", map(json.dumps, lines))
        data[split] = {"type": "jsonl", "path": file}
    return data


@pytest.mark.download
def test_lora_teaches_smollm2_a_task_and_its_export_agrees_in_transformers(tmp_path):
    short = {"data": write_people(tmp_path, 200), "train.steps": 30, "train.batch_tokens": 192}
    run = plait.build(plait.Recipe.load("lm/finetune", short))
    before = run.evaluate()
    after = plait.train(run, tmp_path / "run").scores["test"]
    print(before, after)

    run = plait.load(tmp_path / "run")
    run.export("hf", tmp_path / "hf")
    peer, tokenizer = open_peer(tmp_path / "hf")
    prompts = [row["prompt"] for row in run.rows("test")][:3]
    for prompt, answer in zip(prompts, run.predict(prompts), strict=True):
        messages = json.loads(prompt)
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        ids = peer.generate(**inputs)
        written = ids[0, inputs["input_ids"].size(1) :]
        assert tokenizer.decode(written, skip_special_tokens=True) == answer
        with torch.no_grad():  # here the adapters are not merged
            difference = (run.model.logits(ids.to(run.device)).cpu() - peer(ids).logits).abs().max()
        print(answer, difference)
        assert difference < 1e-3
    # It gets 18 of the 20 on one core. Other kernels round differently, and may lose a few more.
    assert before["exact_match"] == 0 and after["exact_match"] >= 75
