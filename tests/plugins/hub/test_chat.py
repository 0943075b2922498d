"""Chat templates, against `apply_chat_template` and `generate` of transformers."""

import json
import random
import shutil

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import plait
from plait import PlaitError
from plait.interfaces import Conversation

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|header|>"]
CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '<|header|>\n' + "
    "message['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant<|header|>\n' }}{% endif %}"
)
EVERY_FEATURE = """{{- bos_token }}
{% set seen = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}
        {{ message | tojson }} {{ dict(a='<é>') | tojson(indent=1) }}
        {% continue %}
    {% elif message.role not in ('user', 'assistant') %}
        {{ raise_exception('Unknown role ' + message.role) }}
    {% endif %}
    {% set seen.turns = seen.turns + 1 %}
    {% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
    {% if seen.turns == 2 %}{% break %}{% endif %}
{% endfor %}
{{ strftime_now('%Y') | length }} {{ tools is none }} {{ '=' * 3 }} {{ 2 ** 3 }} {{ pad_token }}
"""
MESSAGES = [
    {"role": "system", "content": "Be <brief> & é."},
    {"role": "user", "content": " a cat\n"},
    {"role": "assistant", "content": "北京"},
    {"role": "user", "content": "a dog"},
]
SHORT = {"task.new_tokens": 8}


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A tiny GPT-2 whose start token also begins each turn, as in SmolLM2."""
    folder = tmp_path_factory.mktemp("chat")
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "at"]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [("a", "t")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=SPECIAL[1], eos_token=SPECIAL[2], pad_token=SPECIAL[0]
    ).save_pretrained(folder)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": len(tokens)}
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, **ids, n_positions=1200, tie_word_embeddings=False)
    model = transformers.GPT2LMHeadModel(config)
    for tensor in model.parameters():
        tensor.data.normal_(0, 0.6)
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def checkpoint(base, tmp_path):
    def make(template=CHATML, jinja=None):
        folder = shutil.copytree(base, tmp_path / "checkpoint")
        edit(folder / "tokenizer_config.json", chat_template=template)
        if jinja:
            (folder / "chat_template.jinja").write_text(jinja, "utf-8")
        return folder

    return make


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | fields))


def peer_ids(folder, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    found = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
    return found["input_ids"]


def peer_answer(name, messages, tokens=8, suppressed=(0, 1)):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = torch.tensor([peer_ids(name, messages)])
    [whole] = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=tokens,
        do_sample=False,
        suppress_tokens=list(suppressed) or None,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return tokenizer.decode(whole[ids.size(1) :], skip_special_tokens=True)


@pytest.mark.parametrize(
    ("template", "jinja"),
    [
        (CHATML, None),
        (EVERY_FEATURE, None),
        ("unused", EVERY_FEATURE),
        ([{"name": "rag", "template": "x"}, {"name": "default", "template": CHATML}], None),
    ],
    ids=["config", "features", "jinja", "named"],
)
def test_chat_prompt_has_the_ids_of_apply_chat_template(checkpoint, template, jinja):
    folder = checkpoint(template, jinja)
    tokenizer = plait.load(folder).tokenizers["target"]
    assert tokenizer.encode_chat(MESSAGES) == peer_ids(folder, MESSAGES)


def test_chat_gives_the_greedy_answers_of_transformers(checkpoint, cli, tmp_path):
    folder = checkpoint()
    run = plait.load(folder, SHORT)
    expected = [peer_answer(folder, each) for each in (user("a cat"), MESSAGES)]
    assert all(expected) and run.chat(["a cat", MESSAGES, ""]) == [*expected, ""]
    assert run.chat([MESSAGES[1:]], system=MESSAGES[0]["content"]) == expected[1:]
    with run.components.inference():
        assert "".join(run.task.stream_chat(run, Conversation.of(MESSAGES))) == expected[1]

    command = ["predict", folder, "--chat", "--set", "task.new_tokens=8"]
    assert cli(*command, "a cat").stdout == expected[0] + "\n"
    lines = [json.dumps(user("a cat")), json.dumps({"messages": MESSAGES})]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    printed = cli(*command, "--input", tmp_path / "in.jsonl", "--json").stdout
    assert [json.loads(line)["output"] for line in printed.split("\n")[:-1]] == expected
    system = ["--system", MESSAGES[0]["content"]]
    printed = cli(*command, *system, "--messages", stdin=json.dumps(MESSAGES[1:])).stdout
    assert printed == " ".join(expected[1].splitlines()) + "\n"


def test_chat_does_not_double_the_start_token(checkpoint):
    folder = checkpoint("{{ bos_token }}{{ messages[0].content }}")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = processors.TemplateProcessing(
        single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    backend.save(str(folder / "tokenizer.json"))
    run = plait.load(folder, SHORT)
    [record] = run.chat(["at"], explain=True)
    assert run.task.options.begin_prompts and record["output_tokens"][0] == "at"
    assert record["output"] == peer_answer(folder, user("at"))


def test_chat_ends_at_any_of_the_end_tokens(checkpoint):
    folder = checkpoint()
    edit(folder / "generation_config.json", eos_token_id=[2, 3])
    others = [[id_] for id_ in range(261) if id_ != 3]
    [record] = plait.load(folder, {"search.banned": others}).chat(["a"], details=True)
    assert (record["output"], record["finish_reason"]) == ("", "stop")


def test_a_special_token_in_a_chat_message_stays_text(checkpoint):
    folder = checkpoint()
    tokenizer, rng = plait.load(folder).tokenizers["target"], random.Random(0)
    frame = [id_ for id_ in tokenizer.encode_chat(user("")) if id_ < len(SPECIAL)]
    for _ in range(100):
        text = "".join(rng.choices([*SPECIAL, "<|im_", "end|>", "at", " ", "7", "{{ 1 }}"], k=6))
        ids = tokenizer.encode_chat(user(text))
        assert [id_ for id_ in ids if id_ < len(SPECIAL)] == frame
        assert tokenizer.decode_answer(ids) == f"user\n{text}\nassistant\n"


def test_chat_template_survives_init_saving_and_export(checkpoint, tmp_path):
    folder = checkpoint(None, EVERY_FEATURE)
    expected = peer_ids(folder, MESSAGES)
    recipe = {
        "task": {"type": "language_model", "context": "running"},
        "init": {"from": str(folder)},
        "data": {"train": [{"text": f"a cat {n}"} for n in range(20)]},
        "search": "greedy",
    }
    plait.build(plait.Recipe.from_dict(recipe)).save(tmp_path / "run")
    shutil.rmtree(folder)
    run = plait.load(tmp_path / "run")
    run.export("hf", tmp_path / "out")
    assert run.tokenizers["target"].encode_chat(MESSAGES) == expected
    assert peer_ids(tmp_path / "out", MESSAGES) == expected
    exported = plait.load(tmp_path / "out")
    assert exported.tokenizers["target"].encode_chat(MESSAGES) == expected
    assert exported.task.options.new_tokens == 1024

    # An answer may pass the 50 tokens of a continuation, unless that limit is asked for.
    for limit, reason in (({}, "stop"), ({"task.new_tokens": 50}, "length")):
        ends = {"search.min_tokens": 60, "search.banned": [[n] for n in range(3, 261)]}
        ends["search.banned"][-1] = [260] * 61
        [record] = plait.load(tmp_path / "run", ends | limit).chat(["a"], details=True)
        assert record["finish_reason"] == reason


def test_a_named_chat_template_can_be_chosen(checkpoint):
    folder = checkpoint([{"name": "rag", "template": CHATML}])
    with pytest.raises(PlaitError, match=r"task\.chat_template` to one of these: rag"):
        plait.load(folder).chat(["a"])
    answers = plait.load(folder, SHORT | {"task.chat_template": "rag"}).chat(["a"])
    edit(folder / "tokenizer_config.json", chat_template=CHATML)
    assert answers == [peer_answer(folder, user("a"))]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{% for %}", "fails at line 2"),
        ("a\n\n{{ 1 / 0 }}", "fails at line 3"),
        ("{{ raise_exception('No users') }}", "refuses this conversation: 'No users'"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__['json'] }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ namespace(__html__=1) }}", "may not have"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ 'a' * 10000000 }}", "too large"),
        ("{{ 9 ** 99999 }}", "too large"),
        ("{% for n in range(9999) %}{{ 'a' * 999 }}{% endfor %}", "far more text"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{# nothing #}", "writes nothing"),
    ],
)
def test_a_bad_chat_template_is_an_error_that_names_its_file(checkpoint, template, message):
    run = plait.load(checkpoint(None, template), SHORT)
    with pytest.raises(PlaitError, match=rf"chat_template\.jinja.*{message}"):
        run.chat(["a"])
    assert run.predict(["a"])[0].startswith("a")


def test_chat_refuses_a_model_with_no_template_and_bad_messages(base, checkpoint, cli, tmp_path):
    assert "has no chat template" in cli("predict", base, "--chat", "a").stderr
    assert "Add --chat" in cli("predict", base, "--system", "a", "b").stderr
    folder, file = checkpoint(), tmp_path / "in.jsonl"
    for line, message in (("{", "not JSON"), ("[]", "list of messages"), ('[{"role": 1}]', "role")):
        file.write_text(f"{json.dumps(user('a'))}\n{line}\n")
        error = cli("predict", folder, "--chat", "--input", file).stderr
        assert "in.jsonl:2" in error and message in error
    with pytest.raises(PlaitError, match="in brackets"):
        plait.load(folder).chat(MESSAGES)
    with pytest.raises(PlaitError, match="Remove one"):
        plait.load(folder).chat([MESSAGES], system="a")


@pytest.mark.download
def test_smollm2_chat_gives_the_greedy_answer_of_transformers(cli):
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    expected = peer_answer(name, user(question), tokens=200, suppressed=())
    assert "Paris" in expected
    assert cli("predict", f"hf:{name}", "--chat", question).stdout == expected + "\n"
