"""Logs as people keep them: other names, other formats, and columns that are left out."""

import numpy as np
import pandas as pd
import pytest

import mops_ppl as mops
from mops_ppl.history import read_table
from mops_ppl.history.table import AssumptionWarning
from mops_ppl.logs.read import parse_columns, read_numbered, read_text_table

pytestmark = pytest.mark.filterwarnings("ignore::mops_ppl.history.table.AssumptionWarning")


def walks(episodes=30, seed=0):
    """Episodes of 2 to 4 steps among 3 states, each of which ends in its last state."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        states = rng.integers(3, size=rng.integers(2, 5)).tolist()
        for step, (state, following) in enumerate(
            zip(states, states[1:] + states[-1:], strict=True)
        ):
            last = step == len(states) - 1
            rows.append((episode, step, state, step % 2, state / 4, following, last))
    names = ["episode", "step", "state", "action", "reward", "next_state", "terminated"]
    return pd.DataFrame(rows, columns=names)


LOG = walks()
CLASS = mops.Tabular(3, 2, 4, terminates=True)
DAYS = pd.Timestamp("2024-01-25") + pd.to_timedelta(LOG["episode"] + 7 * LOG["step"], "D")


@pytest.fixture
def read(tmp_path):
    def read(table, sep=",", **options):
        table.to_csv(tmp_path / "log.csv", index=False, sep=sep)
        return mops.read_log(tmp_path / "log.csv", **options)

    return read


SAME = {
    "steps from 1": LOG.assign(step=LOG["step"] + 1),
    "milliseconds": LOG.assign(step=LOG["step"] * 40_000 + LOG["step"] ** 2),
    "seconds": LOG.assign(step=LOG["step"] * 0.25),
    "one counter for all episodes": LOG.assign(step=LOG.index),
    "years": LOG.assign(step=2000 + LOG["episode"] % 7 + LOG["step"]),
    "dates": LOG.assign(step=DAYS),
    "dates as text": LOG.assign(step=DAYS.dt.strftime("%Y-%m-%dT%H:%M")),
    "day first": LOG.assign(step=DAYS.dt.strftime("%d/%m/%Y")),
    "month first": LOG.assign(step=DAYS.dt.strftime("%m/%d/%y")),
    "afternoons": LOG.assign(step=(DAYS + pd.Timedelta(hours=13)).dt.strftime("%m/%d/%Y %I:%M %p")),
    "durations": LOG.assign(step=pd.to_timedelta(LOG["step"] * 9, "h")),
    "no step": LOG.drop(columns="step"),
    "no episode": LOG.drop(columns="episode"),
    "neither": LOG.drop(columns=["episode", "step"]),
    "no next state": LOG.drop(columns="next_state"),
    "shift": LOG.assign(next_state=LOG.groupby("episode")["state"].shift(-1)),
    "shift across episodes": LOG.assign(next_state=LOG["state"].shift(-1)),
    "terminals": LOG.rename(columns={"terminated": "terminals", "state": "observations"}),
    "is_terminal": LOG.rename(columns={"terminated": "is_terminal"}),
    "done beside truncated": LOG.rename(columns={"terminated": "dones"}).assign(timeouts=0),
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_same_episodes_from_a_file_and_through_tell(form, read):
    pd.testing.assert_frame_equal(read(SAME[form]), LOG)
    np.testing.assert_equal(read_table(SAME[form], CLASS), read_table(LOG, CLASS))


WRITERS = {
    "log.csv.gz": lambda log, path: log.to_csv(path, index=False),
    "log.csv.zip": lambda log, path: log.to_csv(path, index=False),
    "log.xlsx": lambda log, path: log.to_excel(path, startrow=2),
    "log.jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "log.json": lambda log, path: log.to_json(path, orient="records"),
    "log.feather": lambda log, path: log.to_feather(path),
    "parts": lambda log, path: log.to_parquet(path, partition_cols=["action"]),
    "log.txt": lambda log, path: np.savetxt(path, log.astype(float), header=" ".join(log)),
    "log.csv": lambda log, path: np.savetxt(
        path, log.astype(float), delimiter=",", header=",".join(log)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_the_same_table_and_names_a_cut_file(name, tmp_path):
    WRITERS[name](LOG, path := tmp_path / name)
    pd.testing.assert_frame_equal(mops.read_log(path), LOG)
    assert read_text_table(path, ["state", "action"]).shape == (len(LOG), 2)
    file = next(path.rglob("*.parquet")) if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ValueError, match=name):
        mops.read_log(path)


def test_a_column_that_only_later_parts_have_is_not_overlooked(tmp_path):
    LOG[:4].drop(columns="terminated").to_parquet(tmp_path / "a.parquet")
    LOG[4:].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="Row 1, column 'terminated': the cell is empty"):
        mops.read_log(tmp_path)


def test_an_index_of_episodes_and_steps_is_read_as_columns():
    indexed = LOG.set_index(["episode", "step"])[::-1]
    pd.testing.assert_frame_equal(mops.read_log(indexed), LOG)
    assert (
        read_table(indexed, CLASS).length.tolist() == read_table(LOG, CLASS).length.tolist()[::-1]
    )


def test_other_names_are_given_as_columns(read):
    names = {"episode": "Patient ID", "step": "visit", "action": "drug", "terminated": "done"}
    theirs = LOG.rename(columns=names).assign(action="x")
    pd.testing.assert_frame_equal(read(theirs, columns=names), LOG)
    pd.testing.assert_frame_equal(mops.read_log(theirs, columns=names), LOG)
    assert "terminated" not in read(theirs, columns=names | {"terminated": None})
    words = ["episode=Patient ID,step=", "state=x,v"]
    assert parse_columns(words) == {"episode": "Patient ID", "step": None, "state": ["x", "v"]}


def changed(row, **cells):
    table = LOG.astype(object)
    table.loc[row, list(cells)] = list(cells.values())
    return table


OPEN = LOG.drop(columns=["next_state", "terminated"])
ASKED = {
    "next_state': 2 is not the state at the episode's next step": changed(0, next_state=2),
    "Does it mark true endings": LOG.rename(columns={"terminated": "dones"}),
    r"lacks the columns \['action'\].*--columns action=NAME": LOG.drop(columns="action"),
    "both 'terminals' and 'is_terminal'": SAME["terminals"].assign(is_terminal=0),
    "but has 'patient'": LOG.rename(columns={"episode": "patient", "step": "n"}),
    "neither 'step' nor 'next_state'": OPEN.drop(columns="step"),
    "does not follow the row before": LOG.sort_values("step").drop(columns="episode"),
    "nothing says where episodes end": LOG[["state", "action", "reward", "next_state"]],
    "day or the month first": LOG[:2].assign(step=["01/02/2024", "02/01/2024"]),
    "pay other rewards": OPEN.assign(reward=LOG["terminated"] * 1.0),
    "-inf is not a finite number.*allowed=": changed(3, reward=-np.inf),
}


@pytest.mark.parametrize("message", ASKED)
def test_what_a_log_leaves_open_is_asked(message, read):
    with pytest.raises(ValueError, match=message):
        read(ASKED[message])
    with pytest.raises(ValueError, match=message):
        read_table(ASKED[message], CLASS)


def test_rows_missing_from_a_counter_leave_gaps(read):
    whole = LOG[LOG.groupby("episode")["step"].transform("max") == 3]
    gapped = whole[whole["step"] != 2].reset_index(drop=True)
    pd.testing.assert_frame_equal(read(gapped), gapped)
    assert read(gapped.drop(columns="next_state"))["keep"].tolist() == list(gapped["step"] != 1)


@pytest.mark.parametrize("steps", [[1], [2, 3]])
def test_the_rest_of_an_episode_is_not_taken_for_a_new_one(steps):
    rest = {"episode": 0, "step": steps, "state": 0, "action": 0, "reward": 0, "next_state": 0}
    with pytest.raises(ValueError, match="has no step 0"):
        read_table(rest, CLASS)


def test_a_last_row_without_a_next_state_is_cut_short_and_said_to_be(read):
    with pytest.warns(AssumptionWarning, match=f"leaves 30 of {len(LOG)} rows out"):
        table = read(OPEN.assign(action=0))
    assert table["keep"].tolist() == (~LOG["terminated"]).tolist()
    assert "terminated" not in table


def test_an_action_that_nothing_ever_follows_ends_the_episode(read):
    table = read(OPEN.assign(action=LOG["terminated"] * 1))
    assert table["terminated"].equals(LOG["terminated"])
    assert "keep" not in table


@pytest.mark.parametrize("mark", [None, "NA"])
def test_a_closing_row_gives_the_last_state(mark, read):
    closing = LOG[LOG["terminated"]].assign(step=lambda x: x["step"] + 1, action=mark, reward=mark)
    visits = pd.concat([LOG.assign(terminated=False), closing]).drop(columns="next_state")
    pd.testing.assert_frame_equal(read(visits), LOG)


def test_a_log_of_single_choices_needs_only_actions_and_rewards(read):
    clicks = pd.DataFrame({"item": ["a", "b", "a"], "click": [0, 1, 0]})
    table = read(clicks, columns={"state": None, "action": "item", "reward": "click"})
    assert table[["episode", "step", "reward"]].to_numpy().T.tolist() == [
        [0, 1, 2],
        [0, 0, 0],
        [0, 1, 0],
    ]
    assert read_table(table, mops.Tabular(1, ["a", "b"], 1)).keep.all()


def one_step(**columns):
    return pd.DataFrame({"action": 0, "reward": 1} | columns)


@pytest.mark.parametrize(
    ("state", "next_state", "labels"),
    [
        (["1", "2"], ["2.0", "out"], {"1", "2", "out"}),
        (["(0, 0)", "[0, 1]"], ["[0 0]", "(0.0,np.int64(1))"], {"(0, 0)", "(0, 1)"}),
        (["(0, 5]", "[0, 5)"], ["[5]", "(0, 5]"], {"(0, 5]", "[0, 5)", "(5,)"}),
        (["1,125", "2"], ["1,125", "1125"], {"1,125", "2", "1125"}),
        (["1", "2a"], ["2b", "3+"], {"1", "2a", "2b", "3+"}),
    ],
)
def test_spellings_of_one_label_are_one_state(state, next_state, labels, read):
    table = read(one_step(state=state, next_state=next_state), sep=";")
    assert {*table["state"], *table["next_state"]} == labels


def test_a_letter_among_numbers_is_refused_unless_labels_are_exact(read):
    table = one_step(state=[9, 10, "1O", 11])
    with pytest.raises(ValueError, match="Row 4, column 'state': '1O' stands among numbers"):
        read(table)
    with pytest.raises(ValueError, match="Row 2, column 'state': '1O' stands among numbers"):
        mops.Tabular.from_log(table)
    assert mops.Tabular.from_log(read(table, exact_labels=True)).n_states == 4
    with pytest.raises(ValueError, match="Row 3, column 'next_state': 'Low' may be a misspelling"):
        read(one_step(state=["low", "low"], next_state=["low", "Low"]))


@pytest.mark.parametrize("labels", [[False, True], [(0, 1), (1, 1)], [0.5, 1.0], [("a", 1), "b"]])
def test_text_from_a_file_finds_the_labels_of_a_class(labels, read):
    table = read(one_step(state=labels[::-1]))
    assert read_table(table, mops.Tabular(labels, 1, 1)).state.tolist() == [1, 0]


def test_several_columns_make_a_vector(read):
    vectors = [(state / 2, -state) for state in range(3)]
    expected = LOG.assign(**{x: LOG[x].map(vectors.__getitem__) for x in ("state", "next_state")})
    wide = LOG.assign(x=LOG["state"] / 2, v=-LOG["state"]).drop(columns=["state", "next_state"])
    pd.testing.assert_frame_equal(read(wide, columns={"state": ["x", "v"]}), expected)
    wide = wide.assign(next_x=LOG["next_state"] / 2, next_v=-LOG["next_state"])
    for table in (read(wide), read(expected)):
        pd.testing.assert_frame_equal(table, expected)
    with pytest.warns(AssumptionWarning, match="Row 2, column 'next_state'.*taken as it stands"):
        read(wide.assign(next_v=7))


def test_a_row_that_contradicts_the_class_is_named_as_the_file_numbers_it(tmp_path):
    model_class = mops.Tabular(3, 2, 4, terminates=True, allowed={1: [0]})
    LOG[::-1].assign(keep=LOG["episode"] > 0).to_csv(tmp_path / "log.csv")
    row = len(LOG) + 1 - LOG.query("state == 1 and action == 1 and episode > 0").index[0]
    with pytest.raises(ValueError, match=f"Row {row}: action 1 is not allowed in state 1"):
        read_table(read_numbered(tmp_path / "log.csv", None, "utf-8", False), model_class)


def test_rows_keep_their_numbers_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("mops_ppl.logs.files._CHUNK", 3)
    header, path = "episode,step,state,action,reward,next_state", tmp_path / "log.csv"
    rows = [f"{k},0,a,b,{k},a" for k in range(8)]
    lines = [header, "", "", "", *rows[:4], header, " ,,,,,", "# note", f"{rows[4]},", *rows[5:]]
    path.write_text("\n".join(lines))
    assert mops.read_log(path)["reward"].tolist() == list(range(8))
    for last, fault in (("9,0,a,b,x,a", "column 'reward'"), ('9,0,"a', "quotation mark")):
        path.write_text("\n".join([*lines, last]))
        with pytest.raises(ValueError, match=f"Row 16.*{fault}"):
            mops.read_log(path)
