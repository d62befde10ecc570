from xml.etree import ElementTree

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl import display


def rows(html):
    return {row[0].text: row[1].text for row in ElementTree.fromstring(html).iter("tr")}


@settings(derandomize=True, deadline=None)
@given(st.text("<>&\"'/b; ", min_size=1))
def test_text_stays_text(label):
    table = ElementTree.fromstring(display.table([[label, label]], [label, label], label))
    assert list(table.itertext()) == [label] * 5


def test_a_class_shows_its_labels_and_parameters():
    shown = rows(mops.Tabular(["<b>", "dry"], 3, 4, terminates=True)._repr_html_())
    assert "'<b>'" in shown["states"]
    assert shown["parameter P"] == "state: 2, action: 3, next_state: 3"
    assert shown["return range"] == "0 to 4"
    assert "approximation" not in shown


def test_an_agent_shows_its_weights_and_is_not_changed():
    arms = mops.Finite(np.ones((2, 1, 1, 1)), [[[0.0]], [[1.0]]], 1)
    agent = mops.MOPS(arms, eta=0, optimism=np.log(3), seed=0)
    agent.tell([{"episode": 0, "step": 0, "state": 0, "action": 0, "reward": 1, "next_state": 0}])
    before = agent.state()["streams"]
    shown = rows(agent._repr_html_())
    assert shown["likeliest models"] == "1 (75.0%), 0 (25.0%)"
    assert (shown["episodes"], shown["optimism"]) == ("1", "1.099")
    assert agent.state()["streams"] == before


def test_a_new_agent_has_a_display():
    shown = rows(mops.MOPS(mops.Tabular(2, 2, 3), seed=0)._repr_html_())
    assert (shown["episodes"], shown["eta"]) == ("0", "learned")
