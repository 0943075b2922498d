"""Loads a served MiniLM classifier with one client, and then with 32.

    PLAIT_DATA=FOLDER python benchmarks/serving.py [--corpus banking77] [--folder FOLDER]

A client sends one test text, waits for the answer, and sends the next. Every answer is compared
with that of `plait predict --json`. The clients write to plain sockets, since they share the cores
with the server. A `--folder` keeps the trained model for the next time.

The server's memory is read after each tenth of the concurrent requests. It counts as growing if the
last half's peak is over 2% above the first half's.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import psutil

PLAIT = [sys.executable, "-m", "plait"]
BAR, GROWTH, TOLERANCE = 3.0, 1.02, 1e-4
# In a process of its own, so that this one stays small.
PREPARE = """
import sys, plait
corpus, folder = sys.argv[1:]
changes = {"task.pair": False, "data": corpus, "train.steps": 60}
run = plait.train(plait.Recipe.load("classify/sick-bert", changes), folder + "/run")
with open(folder + "/texts.txt", "w", encoding="utf-8") as file:
    file.writelines(" ".join(row["text"].split()) + "\\n" for row in run.rows("test"))
"""
REQUEST = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%s"
)


@dataclass
class Load:
    seconds: float = 0.0
    server_cpu: float = 0.0
    client_cpu: float = 0.0
    errors: int = 0
    wrong: int = 0
    latencies: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)

    @property
    def throughput(self) -> float:
        return len(self.latencies) / self.seconds

    def row(self, clients: int) -> str:
        count, percentiles = len(self.latencies), statistics.quantiles(self.latencies, n=100)
        times = percentiles[49], percentiles[98], self.server_cpu / count, self.client_cpu / count
        cells = [clients, f"{count:,}", f"{self.throughput:.1f}"]
        cells += [*(f"{1000 * each:.2f}" for each in times), self.errors, self.wrong]
        return f"| {' | '.join(map(str, cells))} |"


def expected_records(corpus: str, folder: Path) -> list[dict]:
    run, texts, records = folder / "run", folder / "texts.txt", folder / "records.jsonl"
    if not records.exists():
        subprocess.run([sys.executable, "-c", PREPARE, corpus, folder], check=True)
        command = [*PLAIT, "predict", run, "--json", "--input", texts, "--out", records]
        subprocess.run(command, check=True)
    found = [json.loads(line) for line in records.read_text("utf-8").splitlines()]
    random.Random(0).shuffle(found)
    return found


def agrees(served: dict, expected: dict) -> bool:
    same = all(served[key] == expected[key] for key in ("input", "output"))
    return same and abs(served["probability"] - expected["probability"]) < TOLERANCE


async def measure(
    server: psutil.Process, port: int, records: list[dict], clients: int, requests: int
) -> Load:
    load = Load()

    async def client(queue: Iterator[dict]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for record in queue:
            body, began = json.dumps({"inputs": [record["input"]]}).encode(), time.perf_counter()
            writer.write(REQUEST % (len(body), body))
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            load.latencies.append(time.perf_counter() - began)
            if head.startswith(b"HTTP/1.1 200"):
                load.wrong += not agrees(json.loads(answer)["outputs"][0], record)
            else:
                load.errors += 1
            if len(load.latencies) % max(requests // 10, 1) == 0:
                load.megabytes.append(server.memory_info().rss / 1e6)
        writer.close()

    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), sum(server.cpu_times()[:2]), time.process_time()

    queue, before = islice(cycle(records), requests), clocks()
    await asyncio.gather(*(client(queue) for _ in range(clients)))
    spent = (end - start for start, end in zip(before, clocks(), strict=True))
    load.seconds, load.server_cpu, load.client_cpu = spent
    return load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--corpus", default="banking77")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=10_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.folder or Path(scratch)) / given.corpus
        records = expected_records(given.corpus, folder)
        command = [*PLAIT, "serve", folder / "run", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                port = int(process.stdout.readline().rpartition(":")[2])
                server = psutil.Process(process.pid)
                _, alone, together = (
                    asyncio.run(measure(server, port, records, clients, requests))
                    for clients, requests in [
                        (1, 100),  # a warm-up
                        (1, max(given.requests // 10, 100)),
                        (given.clients, given.requests),
                    ]
                )
            finally:
                process.terminate()

    print(
        "| Clients | Requests | Requests/s | Median ms | 99% ms | Server CPU ms | Client CPU ms "
        "| Errors | Unlike `predict` |"
    )
    print("|---" * 9 + "|", alone.row(1), together.row(given.clients), sep="\n")
    ratio, memory = together.throughput / alone.throughput, together.megabytes
    print(f"\nThroughput is {ratio:.2f} times one client's. The bar is {BAR:g}.")
    print(f"Resident memory in MB: {' '.join(f'{each:.0f}' for each in memory)}")
    missed = {
        "throughput": ratio < BAR,
        "answers": any(each.errors or each.wrong for each in (alone, together)),
        "memory": max(memory[5:]) > GROWTH * max(memory[:5]),
        "exit code": process.returncode != 0,
    }
    if names := [name for name, failed in missed.items() if failed]:
        sys.exit(f"Missed: {', '.join(names)}.")


if __name__ == "__main__":
    main()
