import numpy as np
import pytest
import xarray as xr
from scipy import stats

from mops_ppl.sweeps import compare, plot, write_outputs


def sweep_of(regret):
    result = xr.Dataset(
        dict.fromkeys(("regret", "episode_return"), (("eta", "seed", "episode"), regret))
    )
    return result.assign_coords({dim: np.arange(size) for dim, size in result.sizes.items()})


@pytest.fixture
def regret():
    return np.random.default_rng(0).random((3, 6, 10))


def test_intervals_are_scipys(regret):
    table, totals = compare(sweep_of(regret), level=0.8), regret.sum(axis=-1)
    own = stats.ttest_1samp(totals[2], 0).confidence_interval(0.8)
    paired = stats.ttest_rel(totals[2], totals[0]).confidence_interval(0.8)
    np.testing.assert_allclose(table.loc[2, ["mean", "low", "high"]], [totals[2].mean(), *own])
    np.testing.assert_allclose(table.loc[2, ["difference_low", "difference_high"]], paired)


def test_failed_cells_are_left_out_and_not_counted_as_zero(regret):
    regret[0], regret[2, 1:] = np.nan, np.nan
    table, totals = compare(sweep_of(regret)), regret.sum(axis=-1)
    assert table["seeds"].tolist() == [0, 6, 1]
    assert table["failed"].tolist() == [6, 0, 5]
    assert table.loc[2, "mean"] == pytest.approx(totals[2, 0])
    assert table.loc[2, "difference"] == pytest.approx(totals[2, 0] - totals[1, 0])
    assert table.loc[2, ["low", "high"]].isna().all()
    assert len(plot(sweep_of(regret)).axes[0].lines) == 3


def test_a_sweep_over_seeds_alone(regret):
    assert compare(sweep_of(regret).sel(eta=0))["seeds"].tolist() == [6]


def test_an_earlier_picture_does_not_stay_beside_a_sweep_too_wide_to_plot(regret, tmp_path):
    (tmp_path / "sweep.png").touch()
    paths = write_outputs(sweep_of(np.tile(regret, (30, 1, 1))), tmp_path)
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == ["sweep.nc", "sweep.csv"]


@pytest.mark.parametrize("arguments", [{"variable": "loss"}, {"level": 90}])
def test_bad_input(regret, arguments):
    with pytest.raises(ValueError, match="must be"):
        compare(sweep_of(regret), **arguments)
