import socket
import threading
import time
from contextlib import ExitStack

import httpx
import pytest
import torch
import uvicorn

import plait
from plait.serving import Limits, create_app

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>"
    "{% endfor %}<|im_start|>assistant\n"
)


@pytest.fixture(scope="session")
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return wait


@pytest.fixture
def serve():
    """Starts a server on a free loopback port, in a thread, and returns a client for it."""
    with ExitStack() as stack:

        def start(run, api_key=None, allowed_hosts=(), **limits):
            app = create_app(
                run, api_key=api_key, allowed_hosts=allowed_hosts, limits=Limits(**limits)
            )
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join, 60)
            stack.callback(setattr, server, "should_exit", True)
            client = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)
            return stack.enter_context(client)

        yield start


@pytest.fixture
def submitted(monkeypatch):
    """The jobs that have been queued for the model."""
    from plait.serving.scheduler import Scheduler

    jobs, submit = [], Scheduler.submit

    def recording(self, job):
        submit(self, job)
        jobs.append(job)

    monkeypatch.setattr(Scheduler, "submit", recording)
    return jobs


@pytest.fixture(scope="session")
def chat_folder(tmp_path_factory):
    """A tiny random GPT-2 that writes bytes, so that characters span its tokens."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("served") / "tiny-chat"
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "at"]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [("a", "t")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=SPECIAL[1],
        eos_token=SPECIAL[2],
        pad_token=SPECIAL[0],
        chat_template=CHATML,
    ).save_pretrained(folder)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": len(tokens)}
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, **ids, n_positions=5000, tie_word_embeddings=False)
    model = transformers.GPT2LMHeadModel(config)
    for tensor in model.parameters():
        tensor.data.normal_(0, 0.6)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def chat_run(chat_folder):
    return plait.load(chat_folder, {"task.new_tokens": 8})
