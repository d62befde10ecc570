import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl.history import Episodes, History, read_table
from tests.core_cases import logs, quick, table

LAYOUT = mops.Tabular(3, 2, 3, terminates=True)


def assert_same(episodes, other):
    for name, ours, theirs in zip(Episodes._fields, episodes, other, strict=True):
        np.testing.assert_array_equal(ours, theirs, name, strict=True)


@quick
@given(logs(), st.integers(0, 100))
def test_shuffled_rows_are_regrouped_in_order_of_first_appearance(log, seed):
    shuffled = log.sample(frac=1, random_state=seed)
    groups = [log[log["episode"] == label] for label in shuffled["episode"].unique()]
    episodes = read_table(shuffled.assign(episode="e" + shuffled["episode"].astype(str)), LAYOUT)
    for name in Episodes._fields[:-2]:
        np.testing.assert_array_equal(getattr(episodes, name), pd.concat(groups)[name])
    assert episodes.length.tolist() == [len(group) for group in groups]
    assert episodes.context.tolist() == [group["state"].iloc[0] for group in groups]


@quick
@given(logs())
def test_every_form_of_a_table_reads_alike(log):
    arrays = {name: column.to_numpy() for name, column in log.items()}
    for form in (log.to_dict("list"), log.to_dict("records"), arrays, log.convert_dtypes()):
        assert_same(read_table(form, LAYOUT), read_table(log, LAYOUT))


def test_labels_are_the_users_own_and_a_context_column_overrides_the_start():
    layout = mops.Tabular([(0, "a"), (0, "b")], ["wait", "go"], 3)
    log = table((7, 2, (0, "b"), "go", 1, [0, "a"]), context=[(0, "a")])
    episodes = read_table(log, layout)
    codes = episodes.state, episodes.action, episodes.next_state, episodes.context
    assert np.concatenate(codes).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("empty", [[], {}, pd.DataFrame(), table()])
def test_an_empty_table_has_no_episodes(empty):
    assert all(len(column) == 0 for column in read_table(empty, LAYOUT))


@quick
@given(logs(), st.integers(1, 3), st.data())
def test_history_returns_any_tail_however_it_was_told_and_merged(log, batch, data):
    history, whole = History(read_table([], LAYOUT)), read_table(log, LAYOUT)
    history._MERGE = 2
    count = len(whole.length)
    for first in range(0, count, batch):
        history.append(whole.between(first, first + batch))
    start = data.draw(st.integers(0, count))
    assert (history.n_episodes, history.n_rows) == (count, len(log))
    assert_same(history.since(start), read_table(log[log["episode"] >= start], LAYOUT))


@quick
@given(logs())
def test_dropping_rows_keeps_every_context(log):
    whole = read_table(log, LAYOUT)
    kept = whole.kept()
    np.testing.assert_array_equal(kept.context, whole.context)
    np.testing.assert_array_equal(kept.episode, log["episode"][log["keep"]])
    np.testing.assert_array_equal(kept.reward, log["reward"][log["keep"]])
