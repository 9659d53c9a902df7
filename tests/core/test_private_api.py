"""What Spillflow takes from libraries' internals is still there, and still does the same."""

import operator
import re
import threading

import numpy as np
import pytest
from distributed import Client
from distributed.spill import SpillBuffer

from spillflow.core import private_api
from tests.servers import eventually

RELEASE = threading.Event()


@pytest.fixture
def client():
    options = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": 2**33, "host": "127.0.0.1"}
    options |= {"processes": False, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(set_as_default=False, **options) as made:
        yield made


def block():
    RELEASE.wait(30)


def test_a_workers_status_and_next_inputs(client):
    (worker,) = client.cluster.workers.values()
    (first := client.submit(int, 1, key="first")).result()
    status = private_api.worker_status(worker)
    assert status._replace(memory=0) == (1, False, 1, 0, 2**33)
    assert status.memory > 2**20
    futures = [client.submit(block)]
    eventually(lambda: private_api.worker_status(worker).busy, "a running task")
    futures.append(client.submit(operator.neg, first))
    eventually(lambda: list(private_api.next_inputs(worker, 4)) == ["first"], "a waiting task")
    RELEASE.set()
    assert client.gather(futures) == [None, -1]


def test_a_worker_uses_the_mapping_that_it_is_given(client):
    (worker,) = client.cluster.workers.values()
    private_api.replace_data(worker, data := {})
    (future := client.submit(int, 7)).result()
    assert data == {future.key: 7}
    assert worker.data is data


def test_the_client_does_not_load_result_types(client):
    (before := client.submit(int, 1)).result()
    private_api.ignore_result_types(client)
    (after := client.submit(int, 2)).result()
    assert (before.type, after.type, after.result()) == (int, None, 2)


def test_the_tiers_of_dasks_store(tmp_path):
    store = SpillBuffer(str(tmp_path), target=3 * 2**19)
    store.update({key: np.random.default_rng(0).random(2**17) for key in "ab"})
    assert private_api.store_bytes(store) == pytest.approx({"host": 2**20, "disk": 2**20}, rel=0.1)
    assert private_api.device_limit(store) is None


@pytest.mark.gpu
def test_the_limit_of_dask_cudas_store(tmp_path):
    from dask_cuda.device_host_file import DeviceHostFile

    store = DeviceHostFile(str(tmp_path), device_memory_limit=2**20, memory_limit=2**21)
    assert private_api.device_limit(store) == 2**20
    assert private_api.store_bytes(store) == {"device": 0, "host": 0, "disk": 0}


def test_pythons_parser_of_patterns():
    parsed = private_api.re_parser.parse("a+")
    assert parsed[0][1][:2] == (1, private_api.re_parser.MAXREPEAT)
    assert private_api.re_compiler.compile(parsed, re.I).fullmatch("aA")
    assert private_api.combine_flags(re.I, re.S, re.I) == re.S


def test_a_notification_block_is_told_of_plain_text():
    from prefect.blocks.notifications import SlackWebhook

    block = SlackWebhook(url="https://hooks.slack.com/services/T0/B0/C0")
    private_api.declare_plain_text(block)
    assert block._apprise_client.asset.body_format == "text"


def test_an_expectation_judges_metrics_from_elsewhere():
    from great_expectations import expectations as gxe
    from great_expectations.expectations.expectation import ColumnMapExpectation

    rows = gxe.ExpectTableRowCountToEqual(value=2)
    assert [private_api.judge(rows, {"table.row_count": n})["success"] for n in (2, 3)] == [1, 0]
    assert private_api.judges_alike(gxe.ExpectColumnValuesToBeUnique, ColumnMapExpectation)
    assert not private_api.judges_alike(type(rows), ColumnMapExpectation)


def test_the_renderers_override_methods_that_exist():
    from spillflow.core.private_api.data_docs import PageRenderer, TableRenderer

    assert callable(super(PageRenderer, PageRenderer)._render_validation_statistics)
    assert callable(super(TableRenderer, TableRenderer)._get_content_block_fn)


def test_messages_go_without_delay(client):
    (worker,), scheduler = client.cluster.workers.values(), client.cluster.scheduler
    streams = [client.scheduler_comm, worker.batched_stream, scheduler.client_comms[client.id]]
    streams.append(scheduler.stream_comms[worker.address])
    assert all(each.interval > 0 for each in streams)
    private_api.send_at_once(client)
    assert [each.interval for each in streams] == [0] * 4
    assert client.submit(int, 7).result() == 7
