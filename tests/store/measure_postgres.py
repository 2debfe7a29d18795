"""make bench-postgres: what each kind of work costs a PostgreSQL server."""

import os
import time
from pathlib import Path

from support.postgres import Postgres
from support.rpc import Server


def server_cpu(postgres):
    """Seconds used by the server's processes, those that have ended included."""
    first = (postgres.folder / "data/postmaster.pid").read_text().split()[0]
    ticks = 0
    for pid in [first, *Path(f"/proc/{first}/task/{first}/children").read_text().split()]:
        try:
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        except (FileNotFoundError, ProcessLookupError):
            return server_cpu(postgres)  # Its time has just passed to the first.
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(postgres, name, repeats, work):
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    log, cpu, times = int(postgres.sql(position)), server_cpu(postgres), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    postgres.sql("VACUUM")
    cpu, log = server_cpu(postgres) - cpu, int(postgres.sql(position)) - log
    median = sorted(times)[repeats // 2]
    print(
        f"| {name} | {median * 1e3:.1f} ms | {cpu / repeats * 1e3:.2f} ms | {log / repeats / 1024:,.1f} KiB |"
    )


def whole_session(server):
    session = server.open()
    session.value("1 + 1")
    session.call("delete")


def main():
    with Postgres(fsync=True) as postgres, Server(postgres.new_store()) as server:
        small, large = server.open(), server.open(limits={"generations": 2})
        small.value("x = 0")
        postgres.sql("VACUUM")
        print("| Work | Median at the client | Server CPU | Server log |\n|---|---|---|---|")
        measure(postgres, "`x += 1`, committed", 4000, lambda: small.value("x += 1"))
        measure(postgres, "Open, run, delete", 500, lambda: whole_session(server))
        measure(postgres, "Close, then wake and run", 500, lambda: (small.restart(), small.value("x += 1")))
        noise = "import os; noise = os.urandom(1 << 20)"
        measure(postgres, "A run that makes 1 MiB of random bytes", 200, lambda: large.value(noise))


if __name__ == "__main__":
    main()
