"""Replay beside parsing alone, which is all that its second thread does."""

import json
import os
import random
import re
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import row, table
from servers import CORES, TOKENWEIR, USERS, four_rules, user_path

ROWS_A_SECOND = 1_000
START = 1_741_946_400


def write_log(path: Path, rows: int) -> None:
    draw = random.Random(0).randrange

    def after_the_second(millisecond: int) -> str:
        usage = f"{draw(2000)},{draw(400)},{draw(5000) / 1000}"
        return f".{millisecond:03},{user_path(draw(USERS))},openai,{usage}\n"

    seconds = [["", *map(after_the_second, range(ROWS_A_SECOND))] for _ in range(100)]
    with path.open("w") as log:
        log.write("time,user_path,provider,input_tokens,output_tokens,duration\n")
        for second in range(rows // ROWS_A_SECOND):
            log.write(str(START + second).join(seconds[second % len(seconds)]))


def measure(log: Path, rows: int, rules: list[dict[str, object]]) -> None:
    config = log.with_name("config.yaml")
    config.write_text(json.dumps({"rules": rules}))
    command = [
        "taskset",
        "-c",
        ",".join(map(str, CORES)),
        TOKENWEIR,
        "replay",
        "--config",
    ]
    began, peak_kb = time.monotonic(), 0
    with subprocess.Popen(
        [*command, config, log], stdout=subprocess.PIPE, text=True
    ) as process:
        folder = Path(f"/proc/{process.pid}")
        # An ended process has no memory, but keeps its times until it is waited for.
        while peak := re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text()):
            peak_kb = int(peak[1])
            time.sleep(0.01)
        elapsed = time.monotonic() - began
        deciding = int((folder / "schedstat").read_text().split()[0]) / 1e9
        usage = os.wait4(process.pid, 0)[2]
        summary = process.communicate()[0]
    if not re.search(rf"{rows:,} +100.0% .* allowed", summary):
        raise RuntimeError(f"not every row was allowed:\n{summary}")
    cpu = usage.ru_utime + usage.ru_stime
    parsing = cpu - deciding
    times = [f"{seconds:.2f}" for seconds in (parsing, cpu, elapsed)]
    ratios = [f"{seconds / parsing:.2f}×" for seconds in (cpu, elapsed)]
    row(f"{rows:,}", str(len(rules)), *times, *ratios, f"{peak_kb / 1000:.0f}")


def replay() -> None:
    times = ["Parsing alone", "CPU", "Elapsed", "CPU ratio", "Elapsed ratio"]
    table(
        f"Replay of a CSV log of {USERS:,} users, in seconds",
        "Rows",
        "Rules",
        *times,
        "Peak MB",
    )
    rules = four_rules(tokens=True)
    with TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for rows in [1_000_000, 10_000_000]:
            write_log(log, rows)
            measure(log, rows, [rule for rule in rules if "per_child" in rule])
            measure(log, rows, rules)
