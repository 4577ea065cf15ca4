"""Load-test `recsql serve`: python -m benchmarks.http_load PORT USERS SECONDS JOB [SCENARIO]

Each connection repeats JOB in a closed loop, with random user ids from 1 to USERS. JOB is `lists`,
`events`, or `both`, which posts an event and then requests a list that must reflect it.
"""

import asyncio
import json
import random
import re
import statistics
import sys
import time
from typing import Any

HOST = "127.0.0.1"
CONNECTION_COUNTS = {"lists": 8, "events": 8, "both": 1}
_MAX_ITEM_ID = 1000
_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


async def run_client(
    port: int, n_users: int, job: str, query_suffix: str, deadline: float, seed: int
) -> list[float]:
    """Repeat `job` on one connection until `deadline`, and return the latencies in seconds."""
    rng = random.Random(seed)
    latencies = []
    reader, writer = await asyncio.open_connection(HOST, port)

    async def send_request(path: str, payload: Any = None) -> bytes:
        method = "GET"
        body = ""
        headers = f"Host: {HOST}\r\n"
        if payload is not None:
            method = "POST"
            body = json.dumps(payload)
            headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n{body}".encode())
        response_head = await reader.readuntil(b"\r\n\r\n")
        content_length = int(_CONTENT_LENGTH_PATTERN.findall(response_head)[0])
        response_body = await reader.readexactly(content_length)
        if not response_head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{method} {path} failed: {response_body.decode()}")
        return response_body

    while (start_time := time.perf_counter()) < deadline:
        # A new user gets the fallback list unless the server has applied the event.
        user_id = f"visitor-{start_time}" if job == "both" else rng.randint(1, n_users)
        if job != "lists":
            item_id = rng.randint(1, _MAX_ITEM_ID)
            event = {"user": user_id, "item": item_id, "id": f"{seed}-{start_time}"}
            await send_request("/events", [event])
        if job != "events":
            response = await send_request(f"/recommend?user={user_id}&n=10{query_suffix}")
            assert job == "lists" or b'"is_fallback":false' in response
        latencies.append(time.perf_counter() - start_time)
    writer.close()
    await writer.wait_closed()
    return latencies


async def run_load_test(
    port: int, n_users: int, seconds: float, job: str, query_suffix: str
) -> dict[str, float]:
    start_time = time.perf_counter()
    clients = (
        run_client(port, n_users, job, query_suffix, start_time + seconds, seed)
        for seed in range(CONNECTION_COUNTS[job])
    )
    latencies = []
    for client_latencies in await asyncio.gather(*clients):
        latencies += client_latencies
    return {
        "per_second": round(len(latencies) / (time.perf_counter() - start_time)),
        "p99_ms": round(1000 * statistics.quantiles(latencies, n=100)[-1], 2),
    }


def main() -> None:
    port, n_users, seconds, job, *scenarios = sys.argv[1:]
    query_suffix = "".join(f"&scenario={name}" for name in scenarios)
    summary = asyncio.run(run_load_test(int(port), int(n_users), float(seconds), job, query_suffix))
    print(json.dumps([summary]))


if __name__ == "__main__":
    main()
