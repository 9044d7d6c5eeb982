import subprocess
import sys

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pipeline.engine.prefix_cache import BlockPool

SIZE = 3
BLOCKS = [(0, 0, 0), (0, 0, 1), (0, ("a", 0), 0)]  # few, so equal blocks follow different prefixes


class Memory:
    """A fake KV cache, in which each slot holds the whole prefix that it was computed from."""

    def __init__(self, num_blocks):
        self.slots = [[None] * SIZE for _ in range(num_blocks)]
        self.copies = 0
        self.pool = BlockPool(num_blocks, SIZE, self.copy)

    def copy(self, source, target):
        self.copies += 1
        self.slots[target] = list(self.slots[source])

    def compute(self, table, token_keys, end):
        for position in range(table.length, end):
            self.slots[table.blocks[position // SIZE]][position % SIZE] = token_keys[: position + 1]
        self.pool.record(table, token_keys[table.length : end])

    def fill(self, token_keys):
        table = self.pool.acquire(token_keys, len(token_keys))
        self.compute(table, token_keys, len(token_keys))
        self.pool.release(table)


class PoolMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.memory = Memory(8)
        self.held = []

    @rule(blocks=st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4), cut=st.integers(0, SIZE - 1))
    def acquire(self, blocks, cut):
        token_keys = [token_key for block in blocks for token_key in block][: len(blocks) * SIZE - cut]
        pool = self.memory.pool
        idle, matched = pool.num_idle, pool.match(token_keys).length
        if table := pool.acquire(token_keys, len(token_keys)):
            assert table.length == matched
            self.held.append((table, token_keys))
        else:
            assert pool.num_idle == idle < -(-len(token_keys) // SIZE)

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 9), count=st.integers(1, 8))
    def compute(self, which, count):
        table, token_keys = self.held[which % len(self.held)]
        self.memory.compute(table, token_keys, min(table.length + count, len(token_keys)))

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 9))
    def release(self, which):
        self.memory.pool.release(self.held.pop(which % len(self.held))[0])

    @invariant()
    def every_table_holds_its_own_prefix(self):
        for table, token_keys in self.held:
            slots = [slot for block in table.blocks for slot in self.memory.slots[block]]
            assert slots[: table.length] == [token_keys[: i + 1] for i in range(table.length)]

    @invariant()
    def no_block_leaks(self):
        used = {block for table, _ in self.held for block in table.blocks}
        assert self.memory.pool.num_idle == 8 - len(used)


TestPoolUnderRandomUse = PoolMachine.TestCase
TestPoolUnderRandomUse.settings = settings(max_examples=200, stateful_step_count=40)


def test_a_prefix_is_matched_to_the_token_and_its_partial_block_copied():
    memory = Memory(8)
    memory.fill([1, 2, 3, 4, 5, 6])
    assert memory.pool.acquire([1, 2, 3, 4, 9], 6).length == 4
    assert memory.copies == 1
    assert memory.pool.match([1, 2, 3, 4, 5, 6]).length == 6


def test_a_follow_up_continues_its_idle_block_without_a_copy():
    memory = Memory(8)
    memory.fill([1, 2, 3, 4])
    assert memory.pool.acquire([1, 2, 3, 4, 5], 6).length == 4
    assert memory.copies == 0


def test_equal_blocks_after_different_prefixes_are_not_confused():
    memory = Memory(8)
    memory.fill([1, 1, 1, 7, 7, 7, 8])
    memory.fill([2, 2, 2, 7, 7, 7])
    assert memory.pool.match([2, 2, 2, 7, 7, 7, 8]).length == 6


def test_eviction_takes_empty_blocks_and_then_the_oldest_tail():
    memory = Memory(5)
    memory.fill([1] * 6)
    memory.fill([2] * 6)
    memory.fill([3] * 6)
    assert [memory.pool.match([token_key] * 6).length for token_key in (1, 2, 3)] == [3, 6, 6]


def test_a_failed_copy_leaks_nothing():
    def fail(source, target):
        raise MemoryError

    pool = BlockPool(4, SIZE, fail)
    pool.record(table := pool.acquire([], 6), [1, 2, 3, 4, 5])
    pool.release(table)
    with pytest.raises(MemoryError):
        pool.acquire([1, 2, 3, 4, 9], 6)
    assert pool.num_idle == 4


def test_the_scheduler_and_the_pool_import_no_tensor_library():
    # The `pipeline` package is stubbed, because importing the real one brings in its media readers.
    code = """
import sys, types
sys.modules["pipeline"] = types.ModuleType("pipeline")
sys.modules["pipeline"].__path__ = ["pipeline"]
import pipeline.engine.scheduler
sys.exit(bool({"numpy", "torch", "openvino"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
