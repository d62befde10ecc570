"""Files that users hold go on opening."""

import zipfile
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl import storage
from mops_ppl.sweeps import compare
from tests.storage import released
from tests.storage.released_generator import picky

pytestmark = pytest.mark.filterwarnings("ignore:The agent was saved by another release")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with zipfile.ZipFile(Path(__file__).with_name("released.zip")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.mark.parametrize("name", released.CLASSES)
def test_an_agent_of_each_class_opens_whole(name, folder):
    path, model_class = folder / f"{name}.nc", released.CLASSES[name]()
    agents = [mops.load(path, model_class)]
    if not storage.read(path).model_class.user_parts:
        agents.append(mops.load(path))
    for agent in agents:
        assert agent.model_class.shapes == model_class.shapes
        assert (agent.seed, agent.n_episodes) == (5, 1)
        assert agent.posterior.history.since(0).reward.tolist() == released.REWARDS


def test_a_generator_saved_under_another_python_is_recognised(tmp_path):
    path = Path(__file__).with_name("version_1_own_generator.nc")
    mops.load(path, generator=picky).save(tmp_path / "again.nc")
    assert mops.load(tmp_path / "again.nc", generator=picky).n_episodes == 1
    constants = tuple(-0.5 if x == -0.25 else x for x in picky.__code__.co_consts)
    changed = FunctionType(picky.__code__.replace(co_consts=constants), {})
    with pytest.raises(ValueError, match="numbers"):
        mops.load(path, generator=changed)


def test_a_structure_that_the_file_lacks_is_a_mismatch(folder):
    discounted = mops.Tabular(2, 2, 2, per_step=True, rewards=released.R[0], discount=0.9)
    with pytest.raises(ValueError, match=r"discount was 1\.0 and is now 0\.9"):
        mops.load(folder / "tabular.nc", discounted)
    with pytest.raises(ValueError, match="allowed"):
        mops.load(folder / "own_tabular.nc", released.Mine(2, 2, 2, allowed={1: [0]}))


def test_a_result_gives_its_report(folder):
    assert "regret" in mops.report.rebuild(folder / "result.nc").read_text().lower()


def test_a_sweep_gives_its_table(folder):
    with xr.open_dataset(folder / "sweep.nc") as sweep:
        totals = sweep["regret"].sum("episode").mean("seed")
        np.testing.assert_allclose(compare(sweep)["mean"], totals)
