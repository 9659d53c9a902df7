"""Runs that share a cluster: a warm one, one of several nodes, and a backfill's."""

import gc
import json
import os
import re

import numpy as np
import psutil
from distributed import Client

from spillflow.cluster.provision import provision_cluster
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime
from tests.project import CATEGORIFY, NOT_NULL, call
from tests.servers import background, eventually, free_port


def held_memory(dask_worker):
    import pyarrow as pa

    gc.collect()
    return len(dask_worker.data), pa.total_allocated_bytes(), psutil.Process().memory_info().rss


def run_attached(project):
    plan = project.plan(force=True)
    with (
        provision_cluster(plan.config.cluster, 60, print) as provided,
        Client(provided.target, set_as_default=False) as client,
    ):
        run_pipeline(plan, Runtime.on(client, provided.spec))


def test_a_warm_cluster(project, prefect):
    ids = np.arange(500_000)
    project.configure(transform=[CATEGORIFY]).add("a", x=ids, c=ids % 200_000)
    log, on_gpu = project.root / "cluster.log", project.executor.backend == "gpu"
    with background(
        "spillflow", "cluster", "up", project.file, log=log, env=prefect.env
    ) as cluster:
        address = eventually(lambda: re.search(r"address=(\S+)", log.read_text()), "the cluster")[1]
        # On a GPU, the lock that the cluster holds leads a run to it.
        joining = [] if on_gpu else ["--set", f"cluster.address={address}"]
        done = call("spillflow", "run", project.file, "--json", *joining, env=prefect.env)
        assert f"the warm cluster at {address}" in json.loads(done.stdout)["cluster"]
        conflict = ["--force", "--set", "cluster.memory_limit=3GB", *joining]
        done = call("spillflow", "run", project.file, *conflict, env=prefect.env)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
        assert "cluster.memory_limit: Is 3000000000, but the cluster at" in done.stderr

        project.configure(cluster={"address": address})
        with Client(address, set_as_default=False) as client:

            def memory_after(runs):
                for _ in range(runs):
                    run_attached(project)
                eventually(lambda: not any(client.has_what().values()), "the workers to let go", 30)
                return next(iter(client.run(held_memory).values()))

            early, late = memory_after(10), memory_after(40)
            # Each run handles 8 MB, so keeping any of it would show, as it would in a 2 GB pool.
            assert late[0] == 0
            assert late[1] - early[1] < 2**20
            assert late[2] - early[2] < 100 * 2**20
            workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        cluster.terminate()
        assert cluster.wait() == 0
    assert not psutil.wait_procs(workers, 30)[1]


def test_a_separately_started_scheduler_and_two_workers(cpu_project, prefect):
    for part in range(8):
        cpu_project.add(
            part, x=[part] * 1000 + [None], c=[str(i % (part + 1)) for i in range(1001)]
        )
    cpu_project.configure(
        source={"part_size": "20kB"},
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]},
        transform=[CATEGORIFY],
    ).run()
    expected, port = cpu_project.table(), free_port()
    address, loopback = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = ["distributed.cli.dask_worker", address, "--nthreads", 1, *loopback]
    with (
        background(
            "distributed.cli.dask_scheduler",
            "--port",
            port,
            *loopback,
            log=cpu_project.root / "s.log",
        ),
        background(*worker, log=cpu_project.root / "w1.log"),
        background(*worker, log=cpu_project.root / "w2.log"),
        Client(address, set_as_default=False, timeout=120) as client,
    ):
        client.wait_for_workers(2, 120)
        done = call(
            "spillflow",
            "run",
            cpu_project.file,
            "--force",
            "--set",
            f"cluster.address={address}",
            env=prefect.env,
        )
        assert done.returncode == 0, done.stderr
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert cpu_project.manifest()["cluster"]["workers"] == 2
    assert cpu_project.table().equals(expected)


def test_a_backfill_uses_one_cluster_and_a_bad_day_loses_no_other(cpu_project, prefect):
    cpu_project.configure(
        source={"path": "data/{{ date }}.parquet", "on_missing": "skip"},
        validate={"expectations": [NOT_NULL]},
        export={"mode": "append"},
    )
    for day, values in [(1, [1]), (2, [2, None]), (4, [4])]:
        cpu_project.add(f"2025-01-0{day}", x=values)
    backfill = [
        "spillflow",
        "backfill",
        cpu_project.file,
        "--from",
        "2025-01-01",
        "--to",
        "2025-01-04",
    ]
    done = call(*backfill, env=prefect.env)
    assert (done.returncode, done.stderr.count("Running on the")) == (1, 1), done.stderr
    assert "3 of 4 dates done" in done.stderr
    assert cpu_project.column("x") == [1, 4]

    cpu_project.add("2025-01-02", x=[2])
    dates = json.loads(call(*backfill, "--json", env=prefect.env).stdout)["dates"]
    assert [each["status"] for each in dates.values()] == [
        "up to date",
        "published",
        "skipped",
        "up to date",
    ]
    assert cpu_project.column("x") == [1, 4, 2]
