"""Which tier a copy goes to, and what gives way when a tier is full."""

import collections
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spillflow.memory.driver import MemoryDriver
from spillflow.memory.metrics import SpillMetrics
from spillflow.memory.settings import StoreSettings
from spillflow.memory.spans import image_size
from spillflow.memory.tiers import Block, DiskTier, HostTier, Tier, pageable_block, peer_tier
from spillflow.memory.transfer import StoreEntry, TierTransfer

_UNLIMITED = 2**60


@contextmanager
def try_lock_entry(entry: StoreEntry) -> Iterator[bool]:
    """Takes `entry.transfer_lock` unless someone has it.

    Never waiting for it rules out deadlock.
    """
    taken = entry.transfer_lock.acquire(blocking=False)
    try:
        yield taken
    finally:
        if taken:
            entry.transfer_lock.release()


class PlacementPolicy:
    """The tiers below the device. A new copy is always whole before an old one is freed.

    Methods that take an entry need its `transfer_lock`, and block while bytes move.
    """

    def __init__(
        self, driver: MemoryDriver, settings: StoreSettings, folder: str, metrics: SpillMetrics
    ) -> None:
        self._driver, self._settings, self._metrics = driver, settings, metrics
        self.transfer = TierTransfer(
            driver, metrics, settings.large_transfers, settings.parallel_fetch
        )
        limit, reserve = settings.harvest_limit or _UNLIMITED, settings.harvest_reserve
        self.peers = [peer_tier(driver, lender, limit, reserve) for lender in settings.lenders]
        self._ranks = {peer: driver.link_rank(peer.lender or "") for peer in self.peers}
        self._turn = itertools.count()
        self.host = HostTier(
            driver, settings.host_limit, settings.large_transfers, settings.process_limit
        )
        self.disk = DiskTier(driver, folder, settings.disk_limit or _UNLIMITED)
        self._lock = threading.Lock()
        self._returned: collections.deque[Block] = collections.deque()
        # Each tier's entries, oldest first.
        self._held: dict[Tier, dict[StoreEntry, None]] = {
            t: {} for t in (*self.peers, self.host, self.disk)
        }

    def used(self) -> dict[str, int]:
        """The bytes in each kind of tier."""
        used = {"host": self.host.arena.used, "disk": self.disk.arena.used}
        return {"peer": sum(peer.arena.used for peer in self.peers), **used}

    def spill(self, entry: StoreEntry, value: object) -> None:
        """Sees to it that some tier has a copy of the entry's device value."""
        if entry.blocks:
            return
        image = self._driver.serialize(value)
        entry.image_size, entry.rebuild = image_size(image.spans), image.rebuild
        block = self._on_a_peer(entry.image_size) or self._on_this_machine(entry.image_size)
        self._fill(entry, block, lambda: self.transfer.store(image, block))

    def write_back(self, entry: StoreEntry) -> None:
        """Copies a borrowed block on to the host, so that it can be dropped at any time."""
        if list(entry.blocks) == ["peer"]:
            self._relay(entry, "peer", self._on_this_machine(entry.image_size))

    def stage(self, entry: StoreEntry) -> None:
        """Copies a block from the host to a peer, if one has room."""
        if "host" in entry.blocks and "peer" not in entry.blocks:
            block = self._on_a_peer(entry.image_size)
            if block is not None:
                self._relay(entry, "host", block)

    def drop(self, entry: StoreEntry, name: str) -> None:
        """Frees one copy."""
        block = entry.blocks.pop(name)
        with self._lock:
            del self._held[block.tier][entry]
        block.tier.free(block)

    def entries_in(self, tier: Tier) -> list[StoreEntry]:
        """Oldest first."""
        with self._lock:
            return list(self._held[tier])

    def reclaim(self, peer: Tier) -> None:
        """Gives a lender all its memory back, if its free memory is under the reserve."""
        if self._driver.lender_free(peer.lender or "") >= self._settings.harvest_reserve:
            return
        for entry in self.entries_in(peer):
            with try_lock_entry(entry) as idle:
                if idle and "peer" in entry.blocks:
                    self.write_back(entry)
                    self.drop(entry, "peer")
        peer.arena.release()

    def shrink_host(self) -> None:
        """Moves copies on to the disk and frees their memory, while the process needs that."""
        if self.host.crowds_process():
            self.host.arena.trim()
            for entry in self.entries_in(self.host):
                if not self.host.crowds_process():
                    break
                self._leave_host(entry)
                self.host.arena.trim()

    def borrow_host(self, size: int) -> Block:
        """Host memory for a message: the tier's, which is pinned already, if it has room."""
        self.free_returned()
        return self.host.reserve(size) or pageable_block(self._driver, size)

    def give_back(self, block: Block) -> None:
        """Ends a loan of `borrow_host`. Safe in a finalizer, since it takes no lock."""
        self._returned.append(block)

    def free_returned(self) -> None:
        """Frees what has been given back."""
        with suppress(IndexError):
            while block := self._returned.popleft():
                block.tier.free(block)

    def _on_a_peer(self, size: int) -> Block | None:
        """The lenders with the best link take turns, and the others get what does not fit."""
        if not self.peers:
            return None
        turn = next(self._turn)
        for rank in sorted(set(self._ranks.values())):
            equals = [peer for peer in self.peers if self._ranks[peer] == rank]
            for peer in equals[turn % len(equals) :] + equals[: turn % len(equals)]:
                spare = (
                    self._driver.lender_free(peer.lender or "") >= self._settings.harvest_reserve
                )
                if spare and (block := peer.reserve(size)) is not None:
                    return block
        return None

    def _on_this_machine(self, size: int) -> Block:
        block = self.host.reserve(size)
        if block is None and size <= self.host.arena.limit:
            # Copies that cost nothing to drop go first.
            for entry in sorted(self.entries_in(self.host), key=lambda each: not _is_spare(each)):
                self._leave_host(entry)
                if (block := self.host.reserve(size)) is not None:
                    break
        return block or self._on_disk(size)

    def _leave_host(self, entry: StoreEntry) -> None:
        with try_lock_entry(entry) as idle:
            if idle and "host" in entry.blocks:
                if not _is_spare(entry):
                    self._relay(entry, "host", self._on_disk(entry.image_size))
                self.drop(entry, "host")

    def _on_disk(self, size: int) -> Block:
        block = self.disk.reserve(size)
        if block is None:
            raise self.disk.full("`cluster.disk_spill_limit` is reached")
        return block

    def _relay(self, entry: StoreEntry, source: str, block: Block) -> None:
        self._fill(
            entry, block, lambda: self.transfer.relay(entry.blocks[source], block, entry.image_size)
        )

    def _fill(self, entry: StoreEntry, block: Block, write: Callable[[], None]) -> None:
        try:
            write()
        except BaseException:
            block.tier.free(block)
            raise
        entry.blocks[block.tier.name] = block
        with self._lock:
            self._held[block.tier][entry] = None
        self._metrics.record_usage(block.tier.name, self.used()[block.tier.name])


def _is_spare(entry: StoreEntry) -> bool:
    """Whether the host's copy can go without being written anywhere."""
    return entry.dead or entry.value is not None or "disk" in entry.blocks
