"""The state machine of outputs that follow a table or a database, or that match keys."""

import contextlib
import errno
import shutil
import tempfile
from pathlib import Path

import hypothesis.strategies as st
from hypothesis import assume
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from spillflow.core.errors import SpillflowError
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.session import run_pipeline
from spillflow.sinks.choose import sink_for
from spillflow.sinks.rollback import roll_back
from tests.sinks.faults import failing_at
from tests.sinks.scenario import DATABASES, Scenario
from tests.sinks.support import Killed, delta_table
from tests.support import runtime_of

event = st.tuples(
    st.integers(1, 4), st.sampled_from([0, 0, 5]), st.sampled_from("UUD"), st.sampled_from("pq")
)
events = st.lists(event, min_size=1, max_size=4)
runs = st.sampled_from([{}, {}, {}, {"force": True}, {"refit": True}])
faults = st.tuples(
    st.integers(0, 50), st.sampled_from([Killed(), OSError(errno.ENOSPC, "No space")])
)


class Syncing(RuleBasedStateMachine):
    """`seen` has, for the current version and each of its ancestors, the events that it is of."""

    def __init__(self, folder, server, source, sink, mode, tally):
        super().__init__()
        self.root, self.tally, self.seen = Path(tempfile.mkdtemp(dir=folder)), tally, []
        self.scenario = Scenario(self.root, server, source, sink, mode)
        self.output = sink_for(load_pipeline(self.scenario.project.file).config.export)

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(salt=st.integers())
    def start(self, salt):
        assume(salt)  # Hypothesis's first example would make one move over and over.
        self.receive([(1, 0, "U", "p"), (2, 0, "U", "q")], {})

    @rule(events=events)
    def let_events_wait(self, events):
        self.scenario.deliver([self.scenario.event(*each) for each in events])

    @rule(events=events, flags=runs)
    def receive(self, events, flags):
        self.let_events_wait(events)
        self.run(flags)

    @rule(number=st.integers(0, 99))
    def receive_again(self, number):
        scenario = self.scenario
        scenario.deliver([scenario.again(scenario.events[number % len(scenario.events)])])
        self.run({})

    @rule(events=events)
    def gain_a_column(self, events):
        self.scenario.add_column()
        self.receive(events, {})

    @rule(events=events, flags=runs, fault=faults)
    def fail(self, events, flags, fault):
        self.let_events_wait(events)
        self.run(flags, fault)

    @rule(flags=runs)
    def compact(self, flags):
        self.scenario.compact_source()
        if self.scenario.sink == "delta":
            delta_table(self.output.path).optimize.compact()
        self.run(flags)

    @precondition(lambda self: len(self.seen) > 1 and self.scenario.sink not in DATABASES)
    @rule()
    def roll_back(self):
        roll_back(self.output, None, 0, print)
        self.seen.pop()
        self.tally["rollbacks"] += 1

    def version(self):
        return (current := self.output.current()) and current.version

    def run(self, flags, fault=None):
        project, before, count = self.scenario.project, self.version(), len(self.scenario.events)
        plan = project.plan(**flags)
        try:
            with failing_at(*fault) if fault else contextlib.nullcontext():
                run_pipeline(plan, runtime_of(project.executor))
        except (SpillflowError, OSError, Killed):
            if fault is None:
                raise
            self.tally["faults"] += 1
        else:
            assert self.scenario.found() == self.scenario.expected(count)
        if self.version() != before:
            self.seen.append(count)
            self.tally["versions"] += 1

    @invariant()
    def the_output_equals_the_model(self):
        self.tally["moves"] += 1
        assert self.scenario.found() == self.scenario.expected(self.seen[-1])
