from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines.errors import Damaged
from bp_pipelines.records import events, journal
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.lines import LineReader, LineWriter
from bp_pipelines.storage import seal, unseal
from tests.simulation import SimulatedExecutor, carry_on, create

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
SCORES = st.dictionaries(st.text(max_size=8), NUMBERS, max_size=3)
POINTS = st.lists(st.dictionaries(st.text(max_size=8), st.none() | st.integers() | NUMBERS | st.text()), max_size=2)
EVENTS = st.one_of(
    st.builds(events.WaveProposed, st.integers(0, 9), POINTS),
    st.builds(events.EpochsTrained, st.integers(0, 2), st.integers(1, 99), st.lists(SCORES, max_size=3)),
    st.builds(events.TrialPaused, st.integers(0, 2), st.integers(0, 2), SCORES, st.lists(st.text()), st.none()),
)


def numbered(happened):
    numbering = journal.Numbering()
    return [numbering.entry(event, time) for time, event in enumerate(happened)]


@given(st.lists(EVENTS, max_size=6), st.integers(0, 40))
def test_events_come_back_as_they_were_even_after_a_write_was_cut_short(tmp_path_factory, happened, cut):
    path, entries = tmp_path_factory.mktemp("journal") / "journal.jsonl", numbered(happened)
    for entry in entries:
        with closing(LineWriter(path)) as writer:
            writer.append(entry.to_json())
        with path.open("ab") as file:
            file.write(seal(entry.to_json())[:cut])
    assert list(journal.entries(LineReader(path))) == entries


def test_an_event_of_an_unknown_kind_is_kept_and_is_no_damage(tmp_path):
    folder = create(tmp_path, "data=xor", "train.epochs=9", kind="run")
    carry_on(folder, SimulatedExecutor(crash_at=4))
    with closing(JobOnDisk.open(folder)) as job:
        job.log(events.from_json({"event": "LayersMeasured", "trial": 0, "norms": [1.5]}))
    with closing(JobOnDisk.open(folder)) as job:
        assert not job.has_lost_work
    assert carry_on(folder).status == "finished"
    assert b'"norms":[1.5]' in folder.journal.read_bytes()


@given(EVENTS, st.data())
def test_a_changed_digit_is_noticed(event, data):
    line = bytearray(seal(numbered([event])[0].to_json()))
    line[data.draw(st.sampled_from([at for at, byte in enumerate(line[:-20]) if chr(byte).isdigit()]))] ^= 1
    with pytest.raises(Damaged):
        unseal(bytes(line))


@given(st.lists(st.tuples(EVENTS, st.booleans()), max_size=12))
def test_each_trial_is_believed_up_to_its_first_lost_event(happened):
    first, *entries = numbered([events.JobStarted(None), *(event for event, _ in happened)])
    found = [None if is_lost else entry for entry, (_, is_lost) in zip(entries, happened, strict=True)]
    expected, spoilt = [first], set()
    for entry, (event, is_lost) in zip(entries, happened, strict=True):
        spoilt |= {events.trial_of(event)} if is_lost else set()
        expected += [] if events.trial_of(event) in spoilt else [entry]
    assert list(filter(None, journal.salvage(first, found, lambda event: True))) == expected
