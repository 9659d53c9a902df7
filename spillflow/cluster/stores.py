"""Gives each worker a store, also those on other nodes and those that start later."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from distributed import Client, WorkerPlugin

from spillflow.cluster.devices import visible_gpus
from spillflow.core import private_api
from spillflow.memory import spillable
from spillflow.memory.host import HostDriver
from spillflow.memory.settings import StoreSettings
from spillflow.memory.store import TieredStore
from spillflow.memory.worker_data import WorkerData

_TASKS_AHEAD = 16


def make_store(settings: StoreSettings, folder: str) -> TieredStore:
    """A store in this process's memory, or one on its GPU to which failed allocations turn."""
    if settings.on_host:
        return TieredStore(HostDriver(), settings, folder)
    from spillflow.backend.gpu.spilling import gpu_store

    return gpu_store(settings, folder)


class StorePlugin(WorkerPlugin):
    """Installs the store, and tells it what the worker's next tasks will need.

    A worker whose GPU's UUID is in `device_limits` takes its limit from there.
    """

    name = "spillflow-store"

    def __init__(
        self, settings: StoreSettings, device_limits: Mapping[str, int] | None = None
    ) -> None:
        self._settings, self._device_limits = settings, device_limits

    @property
    def settings(self) -> StoreSettings:
        """Those of the calling worker."""
        if not self._device_limits:
            return self._settings
        limit = self._device_limits.get(visible_gpus()[0].uuid, self._settings.device_limit)
        return dataclasses.replace(self._settings, device_limit=limit)

    def make_store(self, folder: str) -> TieredStore:
        """The worker's store."""
        return make_store(self.settings, folder)

    def setup(self, worker: Any) -> None:
        self._worker = worker
        self._store = self.make_store(worker.local_directory)
        self._store.start()
        spillable.install_store(self._store)
        if self.settings.on_host and not isinstance(worker.data, WorkerData):
            private_api.replace_data(worker, WorkerData(worker.data))

    def teardown(self, worker: Any) -> None:
        spillable.install_store(None)

    def transition(self, key: Any, start: Any, finish: Any, **kwargs: Any) -> None:
        if finish != "executing" or not any(self._store.placement.used().values()):
            return
        # Looking a key up in dask-cuda's mapping could read from its disk, so only `others` is.
        handles = getattr(self._worker.data, "others", self._worker.data)
        needs = private_api.next_inputs(self._worker, _TASKS_AHEAD)
        values = (handles[each] for each in needs if each in handles)
        entries = [value.entry for value in values if isinstance(value, spillable.SpillableHandle)]
        self._store.hint_upcoming(list(dict.fromkeys(entries)))


class CudfSpillingPlugin(WorkerPlugin):
    """Turns cuDF's spilling on. It must follow dask-cuda's plugins, which turn it off."""

    name = "spillflow-cudf-spilling"

    def __init__(self, device_limit: int | None) -> None:
        self._device_limit = device_limit

    def setup(self, worker: Any) -> None:
        from spillflow.backend.gpu.cudf_spilling import CudfStore

        spillable.install_foreign_store(CudfStore(self._device_limit))


def _is_installed(plugin: StorePlugin | None) -> bool:
    store = spillable.current_store()
    return (store and store.settings) == (plugin and plugin.settings)


def install_worker_stores(
    client: Client, settings: StoreSettings | None, device_limits: Mapping[str, int] | None = None
) -> None:
    """Has the workers use such stores, or none. Those that do already keep their pinned memory."""
    plugin = None if settings is None else StorePlugin(settings, device_limits)
    if all(client.run(_is_installed, plugin).values()):
        return
    if plugin is None:
        client.unregister_worker_plugin(StorePlugin.name)
    else:
        client.register_plugin(plugin)
