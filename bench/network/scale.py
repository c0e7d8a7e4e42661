"""Many keys, many instances, many crashes, a far store and a flood: real processes on PostgreSQL.

SCALE=0.01 makes the number of stored keys and of crashes a hundredth.
"""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import mean, median, quantiles
from typing import TypeVar

from cluster import Instance, Postgres, instance, postgres
from measure import row, table
from relay import Relay, real_round_trip, relay
from servers import NEVER_REACHED

SCALE = float(os.environ.get("SCALE", "1"))
STORED_KEYS = round(10_000_000 * SCALE)
MAX_KEYS = STORED_KEYS // 100
SAMPLES = 1_000
CRASHES = max(1, round(100 * SCALE))
USERS_IN_CRASHES = 200
CALLS_A_SECOND = 100
SECONDS = 8
FLOOD_SECONDS = 25
# By then an instance has saved its counts, and its peers have read them.
SYNC_SECONDS = 2.5
MONTHLY = {"user_path": "/org", "period": "month", "max_requests": NEVER_REACHED}
EACH_USER = {**MONTHLY, "per_child": True}

T = TypeVar("T")


def at_once(count: int, work: Callable[[int], T]) -> list[T]:
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@contextmanager
def instances(
    store_ports: Sequence[int], **settings: object
) -> Iterator[list[Instance]]:
    with ExitStack() as stack:

        def start(number: int) -> Instance:
            return stack.enter_context(instance(store_ports[number], **settings))

        yield at_once(len(store_ports), start)


def fill(store: Postgres) -> None:
    """Copies a real row for every user. User N has made 1 + N % 97 requests."""
    with instance(store.port, rules=[EACH_USER]) as first:
        first.client().acquire("/org/pattern")
        first.stop()
    store.sql(f"""
        CREATE TEMP TABLE pattern AS SELECT * FROM tokenweir_rows WHERE partition = 'pattern';
        INSERT INTO tokenweir_rows (rule, partition, writer, seq, expires_at, data)
        SELECT rule, 'user-' || lpad(n::text, 8, '0'), writer, seq + 1 + n, expires_at,
            replace(data, '"current":[1,', '"current":[' || 1 + n % 97 || ',')
        FROM pattern, generate_series(0, {STORED_KEYS - 1}) AS n;
        UPDATE tokenweir_writers SET data = jsonb_set(
            data::jsonb, '{{seq}}', to_jsonb((SELECT seq + {STORED_KEYS} FROM pattern)));
        ANALYZE;
        CHECKPOINT;""")


def stored_keys() -> None:
    with postgres() as store:
        fill(store)
        serve_stored_keys(store)


def serve_stored_keys(store: Postgres) -> None:
    title = f"{STORED_KEYS:,} stored keys, with `max_keys` at {MAX_KEYS:,}"
    columns = ["Ready in, s", "Calls for random users", "Peak memory, MB"]
    table(title, "Instance", *columns, "Exact samples", "Outages")
    # The samples' numbers end in 0, and those of the flood that evicts them in 1.
    samples = random.Random(1).sample(range(0, STORED_KEYS, 10), SAMPLES)
    counts = {f"/org/user-{user:08}": 1 + user % 97 for user in samples}
    settings = {"rules": [EACH_USER], "max_keys": MAX_KEYS}
    with ExitStack() as stack:
        for name in ["The first", "A second beside it"]:
            server = stack.enter_context(instance(store.port, **settings))
            client = server.client()
            for path in counts:
                client.acquire(path)
                counts[path] += 1
            calls = server.flood("/org/user-%07d1", STORED_KEYS // 10, FLOOD_SECONDS)
            client = server.client()
            exact = sum(client.requests_used(path) == counts[path] for path in counts)
            row(
                name,
                f"{server.seconds_to_ready:.1f}",
                f"{calls:,}",
                f"{server.peak_megabytes():.0f}",
                f"{exact:,} of {SAMPLES:,}",
                str(server.outages()),
            )


def kilobytes_read(count: int) -> tuple[float, float]:
    """What each of so many instances reads in a second, under load and when idle."""
    calls = CALLS_A_SECOND * SECONDS
    with postgres() as store, ExitStack() as stack:
        relays = [stack.enter_context(relay(store.port)) for _ in range(count)]
        ports = [each.port for each in relays]
        servers = stack.enter_context(
            instances(ports, rules=[EACH_USER], max_keys=calls // 10)
        )

        def serve_own_users(number: int) -> None:
            client = servers[number].client()
            began = time.monotonic()
            for user in range(calls):
                time.sleep(max(0, began + user / CALLS_A_SECOND - time.monotonic()))
                client.acquire(f"/org/user-{number:02}-{user:04}")

        def read_during(work: Callable[[], object]) -> float:
            before = mean(each.bytes_to_client() for each in relays)
            work()
            return (
                (mean(each.bytes_to_client() for each in relays) - before)
                / SECONDS
                / 1e3
            )

        at_once(count, serve_own_users)
        busy = read_during(lambda: at_once(count, serve_own_users))
        time.sleep(SYNC_SECONDS)
        return busy, read_during(lambda: time.sleep(SECONDS))


def reads() -> None:
    title = f"What each instance reads, past `max_keys`, at {CALLS_A_SECOND} calls a second each"
    table(title, "Instances", "kB a second", "Ratio", "kB a second when idle")
    figures = {count: kilobytes_read(count) for count in (2, 16)}
    for count, (busy, idle) in figures.items():
        row(str(count), f"{busy:.1f}", f"{busy / figures[2][0]:.2f}×", f"{idle:.1f}")


def store_after(crashes: int) -> tuple[int, int]:
    """The records and bytes in a store after the same calls, with so many crashes between them."""
    paths = [f"/org/user-{user:08}" for user in range(USERS_IN_CRASHES)]
    with postgres() as store:
        for _ in range(crashes):
            with instance(store.port, rules=[EACH_USER]) as doomed:
                client = doomed.client()
                for path in paths:
                    client.record(path)
                time.sleep(SYNC_SECONDS)
        with instance(store.port, rules=[EACH_USER]) as last:
            client = last.client()
            for path in paths * (1 + CRASHES - crashes):
                client.record(path)
            if any(client.requests_used(path) != 1 + CRASHES for path in paths):
                raise RuntimeError("counts were lost or doubled")
            time.sleep(2 * SECONDS)
            sizes = " UNION ALL ".join(
                f"SELECT pg_column_size(record.*) AS size FROM tokenweir_{name} AS record"
                for name in ["rows", "writers", "log", "marks"]
            )
            records, size = store.sql(
                f"SELECT count(*), sum(size) FROM ({sizes}) AS sizes"
            ).split("|")
            return int(records), int(size)


def crashes() -> None:
    title = (
        f"The store after crashes of one replica that serves {USERS_IN_CRASHES} users"
    )
    table(title, "Crashes", "Records", "kB", "Ratio")
    figures = {count: store_after(count) for count in (0, CRASHES)}
    for count, (records, size) in figures.items():
        row(
            str(count),
            f"{records:,}",
            f"{size / 1e3:.1f}",
            f"{size / figures[0][1]:.2f}×",
        )


def waits_on(
    servers: list[Instance], path_of: Callable[[int], str], pause: float
) -> list[float]:
    """Four callers for each instance, with random pauses, so that calls meet syncs under way."""

    def call_for_a_while(caller: int) -> list[float]:
        client = servers[caller % len(servers)].client()
        pauses = random.Random(caller)
        waits = []
        end = time.monotonic() + SECONDS
        while (began := time.monotonic()) < end:
            client.acquire(path_of(caller))
            waits.append(time.monotonic() - began)
            time.sleep(pauses.expovariate(1 / pause))
        return waits

    return [
        wait for waits in at_once(4 * len(servers), call_for_a_while) for wait in waits
    ]


def waits() -> None:
    title = "The wait of a request that needs the store, on four instances with `tolerance: 0`"
    columns = ["Median, ms", "Median, round trips", "99th percentile, round trips"]
    table(title, "Round trip, ms", "Counters", *columns)
    rules = [EACH_USER, {**MONTHLY, "user_path": "/shared"}]
    paths: dict[str, Callable[[int], str]] = {
        "One for each caller": lambda caller: f"/org/user-{caller}",
        "One for all": lambda _: "/shared",
    }
    for distance in (0.005, 0.030):
        round_trip = real_round_trip(distance)
        with (
            postgres() as store,
            relay(store.port, distance) as far,
            instances([far.port] * 4, rules=rules, tolerance=0) as servers,
        ):
            time.sleep(SYNC_SECONDS)
            for name, path_of in paths.items():
                times = waits_on(servers, path_of, pause=0.05)
                usual = median(times)
                worst = quantiles(times, n=100)[-1]
                figures = [
                    f"{usual * 1e3:.1f}",
                    f"{usual / round_trip:.2f}",
                    f"{worst / round_trip:.2f}",
                ]
                row(f"{round_trip * 1e3:.1f}", name, *figures)


def flood_row(
    name: str, server: Instance, far: Relay, send_flood: Callable[[], int]
) -> None:
    """Times two known keys, one call after the other, for as long as the flood lasts."""
    client = server.client()
    times: dict[str, list[float]] = {"/org/known": [], "/exact": []}
    most_in_flight = 0
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(send_flood)
        while not calls.done():
            for path, taken in times.items():
                began = time.monotonic()
                client.acquire(path)
                taken.append((time.monotonic() - began) * 1e3)
                time.sleep(0.005)
                most_in_flight = max(most_in_flight, far.calls_in_flight())
    waits = [
        f"{median(taken):.1f} / {quantiles(taken, n=100)[-1]:.1f}"
        for taken in times.values()
    ]
    row(name, f"{calls.result() / SECONDS:,.0f}", str(most_in_flight), *waits)


def flood() -> None:
    title = (
        "Known keys during a flood, with the store 5 ms away: median / 99th percentile"
    )
    columns = ["A key decided in memory, ms", "A key with `tolerance: 0`, ms"]
    table(title, "Flood", "Calls a second", "Most store calls in flight", *columns)
    rules = [EACH_USER, {**MONTHLY, "user_path": "/exact", "tolerance": 0}]
    with (
        postgres() as store,
        relay(store.port, 0.005) as far,
        instances([far.port] * 2, rules=rules, max_keys=10_000) as [server, _],
    ):

        def no_flood() -> int:
            time.sleep(SECONDS)
            return 0

        floods = {
            "None": no_flood,
            "Of 100 known keys": lambda: server.flood("/org/old-%d", 100, SECONDS),
            "Of new keys": lambda: server.flood("/org/new-%d", 10**9, SECONDS),
        }
        # That takes the rule past `max_keys`.
        server.flood("/org/first-%d", 10**9, 1)
        for name, send_flood in floods.items():
            time.sleep(SYNC_SECONDS)
            flood_row(name, server, far, send_flood)
        if server.outages():
            raise RuntimeError("the instance went on without the store")
