"""Writing text with pretrained models, against transformers and CTranslate2."""

from typing import Any

from benchmarks import kept, multi30k
from benchmarks.figures import Check, Entry, Predictions, finishers, speedup
from benchmarks.turns import Contender, Rules, in_turns

T5, GPT2 = "google-t5/t5-small", "openai-community/gpt2"
PROMPT = "The history of machine translation begins in the seventeenth century, when"
PRECISIONS = ("float32", "int8")
BEAM, BATCH = 4, 32


def t5(rules: Rules) -> Predictions:
    sources = [f"translate English to German: {each}" for each in multi30k.sentences("test", "en")]
    references = multi30k.sentences("test", "de")
    chosen = multi30k.sorted_batches(T5, sources, BATCH, 1 if rules.quick else 2)
    batches = [[sources[n] for n in batch] for batch in chosen]
    search = {"type": "beam", "size": BEAM, "patience": 1}  # as the peers stop
    # A difference of 0.3 BLEU shows only on the whole split, which is translated once, untimed.
    ours = {"overrides": {"search": search}, "untimed": [] if rules.quick else sources}
    entries = _compare(T5, "translate", batches, ours, {"beam": BEAM}, rules)

    timed, whole = {}, {}
    for name, entry in finishers(entries).items():
        timed[name] = bleu(entry.facts["outputs"], [references[n] for b in chosen for n in b])
        entry.quality = f"BLEU {timed[name]:.1f}{_agreement(entries, name)}"
        if outputs := entry.facts.get("untimed"):
            whole[name] = bleu(outputs, references)
            entry.quality += f"; BLEU {whole[name]:.2f} on all {len(references):,}"
    checks = [
        speedup(entries, "Plait float32", ["transformers"], 3),
        speedup(entries, "Plait float32", ["CTranslate2 float32"], 1),
        speedup(entries, "Plait int8", ["CTranslate2 int8"], 0.8),
        _shortfall(timed, "Plait float32", "transformers", "the timed sentences"),
        _shortfall(whole, "Plait int8", "Plait float32", "the whole split"),
    ]
    return Predictions("Translating with t5-small", "output tokens", entries, checks)


def gpt2(rules: Rules) -> Predictions:
    length = 24 if rules.quick else 64
    ours = {"overrides": {"search": "greedy", "task.new_tokens": length}, "untimed": []}
    entries = _compare(GPT2, "complete", [[PROMPT]], ours, {"new_tokens": length}, rules)
    for name, entry in finishers(entries).items():
        entry.quality = f"{entry.laps[-1].work} tokens{_agreement(entries, name)}"
    same = _same(entries, "Plait float32")
    checks = [
        speedup(entries, "Plait float32", ["transformers"], 1.5),
        speedup(entries, "Plait int8", ["CTranslate2 float32"], 1),
        Check("Texts of Plait float32 that are transformers'", same, least=1),
    ]
    return Predictions("Continuing a prompt with GPT-2", "output tokens", entries, checks)


def bleu(outputs: list[str], references: list[str]) -> float:
    import sacrebleu

    return sacrebleu.corpus_bleu(outputs, [references]).score


def _compare(
    model: str,
    function: str,
    batches: list[list[str]],
    ours: dict[str, Any],
    theirs: dict[str, Any],
    rules: Rules,
) -> list[Entry]:
    work = {"batches": batches, "rounds": rules.rounds}
    named = work | {"model": model}
    contenders = [Contender("transformers", f"transformers.{function}", named | theirs)]
    for precision in PRECISIONS:
        chosen = {"precision": precision}
        settings = named | ours | {"overrides": ours["overrides"] | chosen}
        contenders.append(Contender(f"Plait {precision}", "plait.generate", settings))
        if rules.admits(name := f"CTranslate2 {precision}"):
            settings = work | theirs | chosen | {"folder": kept.converted(model)}
            contenders.append(Contender(name, f"ctranslate2.{function}", settings))
    return in_turns(contenders, rules)


def _same(entries: list[Entry], name: str) -> int | None:
    """How many of a contender's texts are exactly those of transformers."""
    outputs = {each: entry.facts["outputs"] for each, entry in finishers(entries).items()}
    if not outputs.keys() >= {name, "transformers"}:
        return None
    return sum(a == b for a, b in zip(outputs[name], outputs["transformers"], strict=True))


def _agreement(entries: list[Entry], name: str) -> str:
    if name == "transformers" or (same := _same(entries, name)) is None:
        return ""
    return f"; {same} of {len(finishers(entries)[name].facts['outputs'])} as transformers"


def _shortfall(scores: dict[str, float], name: str, standard: str, where: str) -> Check:
    lost = scores[standard] - scores[name] if scores.keys() >= {name, standard} else None
    return Check(f"BLEU on {where}: {standard} − {name}", lost, most=0.3)
