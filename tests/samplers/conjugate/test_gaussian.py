"""The samplers of `LQR` and `KNR` against quadrature, on systems with one state and one action."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl.samplers.conjugate.gaussian import GaussianKernel
from mops_ppl.samplers.conjugate.gaussian_base import GaussianBase
from mops_ppl.samplers.conjugate.ladder import FRESH, Ladder, Move

X, U = np.array([1.0, 0.7, -0.2, -1.4]), np.array([-0.5, -0.6, 0.9, 0.4])
Y, STARTS = np.array([0.7, -0.2, 0.6, -1.5]), X[[0, 3]]
TABLE = {
    "episode": [0, 0, 0, 1],
    "step": [0, 1, 2, 0],
    "state": X,
    "action": U,
    "reward": -(X**2) - U**2,
    "next_state": Y,
}
ETA_PRIME, LQR_OPTIMISM, KNR_OPTIMISM = 0.6, 0.25, 0.6


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def moments(log_density, quantities):
    weights = np.exp(log_density - log_density.max())
    weights /= weights.sum()
    return {name: (np.sum(weights * x), np.sum(weights * x**2)) for name, x in quantities.items()}


def worst_error(draws, expected):
    """Return the largest error of a mean or a mean square, in Monte Carlo standard errors."""
    errors = []
    for name, pair in expected.items():
        for power, truth in enumerate(pair, 1):
            x = np.asarray(draws[name]) ** power
            errors.append(abs(x.mean() - truth) / az.mcse(x.reshape(x.shape[:2])))
    return max(errors)


def lqr_moments(optimism, noise_prior=None):
    """Integrate the density, with a Riccati recursion of its own."""
    noise_prior = noise_prior or stats.halfnorm(scale=0.5)
    axes = midpoints(-2, 4, 90), midpoints(-3.5, 4.5, 90), midpoints(0, 2.4, 120)
    a, b, sd = np.meshgrid(*axes, indexing="ij")
    cost = extra = np.zeros_like(a)
    for _ in range(3):
        cost, extra = 1 + a**2 * cost / (1 + b**2 * cost), extra + cost * sd**2
    value = -(cost * np.mean(STARTS**2) + extra)
    fit = sum(stats.norm.logpdf(y, a * x + b * u, sd) for x, u, y in zip(X, U, Y, strict=True))
    prior = stats.norm.logpdf(a, 1, 0.6) + stats.norm.logpdf(b, 0.3, 0.9) + noise_prior.logpdf(sd)
    density = prior + ETA_PRIME * fit + optimism * len(STARTS) * value
    return moments(density, {"A": a, "B": b, "noise": sd, "value": value})


def lqr_agent(optimism=LQR_OPTIMISM, noise=(pm.HalfNormal, 0.5), **settings):
    model_class = mops.LQR(1, 1, 3, state_scale=1)
    with pm.Model(coords=model_class.coords) as prior:
        pm.Normal("A", 1, 0.6, shape=(1, 1))
        pm.Normal("B", 0.3, tau=1 / 0.81, shape=(1, 1))
        noise[0]("noise", *noise[1:], shape=1)
    agent = mops.MOPS(
        model_class, prior, optimism=optimism, eta_prime=ETA_PRIME, seed=0, **settings
    )
    agent.tell(TABLE)
    return agent


KNR = mops.KNR(
    [-2, 2],
    [-1, 1],
    lambda x, a: -(x[:, 0] ** 2) - a[:, 0] ** 2,
    3,
    features=lambda x, a: np.hstack([np.sin(x), a]),
    noise=0.5,
    state_points=9,
)


@pytest.fixture(scope="module")
def knr_grid():
    w, v = np.meshgrid(midpoints(-2, 3.5, 36), midpoints(-3, 3.5, 36), indexing="ij")
    start = np.mean([KNR.summarise(x) for x in STARTS[:, None]], axis=0)
    models = np.stack([w, v], axis=-1).reshape(-1, 1, 2)
    value = np.reshape([KNR.value_function(W, KNR.noise) @ start for W in models], w.shape)
    rows = zip(X, U, Y, strict=True)
    return w, v, value, sum(stats.norm.logpdf(y, w * np.sin(x) + v * u, 0.5) for x, u, y in rows)


def knr_moments(grid, prior, optimism):
    w, v, value, fit = grid
    density = prior.logpdf(w) + prior.logpdf(v) + ETA_PRIME * fit + optimism * len(STARTS) * value
    return moments(density, {"w": w, "v": v, "value": value})


def knr_agent(distribution, **parameters):
    with pm.Model(coords=KNR.coords) as prior:
        distribution("W", **parameters, dims=KNR.dims["W"])
    agent = mops.MOPS(KNR, prior, optimism=KNR_OPTIMISM, eta_prime=ETA_PRIME, seed=0)
    agent.tell(TABLE)
    return agent


def knr_draws(idata):
    W = idata.posterior["W"].values
    return {"w": W[..., 0, 0], "v": W[..., 0, 1], "value": idata.posterior["value"]}


def test_lqr_matches_quadrature_and_not_the_density_without_optimism():
    agent = lqr_agent()
    assert agent.sampler.name == "conjugate"
    draws = agent.sample_posterior(600, 2).posterior
    assert worst_error(draws, lqr_moments(LQR_OPTIMISM)) < 4
    assert worst_error(draws, lqr_moments(0)) > 8


def test_a_bounded_prior_on_the_noise_matches_quadrature():
    draws = lqr_agent(0, (pm.Uniform, 0.3, 0.5)).sample_posterior(1500, 2).posterior
    assert draws["noise"].min() >= 0.3 and draws["noise"].max() <= 0.5
    assert worst_error(draws, lqr_moments(0, stats.uniform(0.3, 0.2))) < 4


@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
@pytest.mark.parametrize("fault", ["no correction", "narrow steps", "no Jacobian"])
def test_the_check_fails_on_a_wrong_sampler(fault, monkeypatch):
    step, marginal = GaussianKernel._step, GaussianBase._log_marginal
    patches = {
        "no correction": (Ladder, "_accepts", lambda *_: True),
        "narrow steps": (GaussianKernel, "_step", lambda *args: 0.8 * step(*args)),
        "no Jacobian": (GaussianBase, "_log_marginal", lambda self, x: marginal(self, x) - x),
    }
    monkeypatch.setattr(*patches[fault])
    draws = lqr_agent().sample_posterior(200, 2).posterior
    assert worst_error(draws, lqr_moments(LQR_OPTIMISM)) > 4


@pytest.mark.parametrize("move", [FRESH, Move(0.4, 0.0, False), Move(1.0, 3.0, False)])
def test_each_move_alone_keeps_the_base(move):
    agent = lqr_agent(0)
    kernel, target = agent.sampler.family.kernel(np.random.default_rng(0)), agent.posterior.target
    particle, spare, trace = kernel.start(target), kernel.start(target), []
    for _ in range(3000):
        kernel.propose(particle, spare, move, target)
        particle, spare = spare, particle
        trace.append([*particle.W[0], particle.noise[0]])
    draws = dict(zip(["A", "B", "noise"], np.array(trace).T[:, None], strict=True))
    assert worst_error(draws, {k: x for k, x in lqr_moments(0).items() if k in draws}) < 4


def test_nuts_on_lqr_matches_quadrature():
    draws = lqr_agent(sampler="nuts").sample_posterior(1000, 2).posterior
    assert worst_error(draws, lqr_moments(LQR_OPTIMISM)) < 4
    assert worst_error(draws, lqr_moments(0)) > 8


def test_knr_matches_quadrature_and_not_the_density_without_optimism(knr_grid):
    agent, prior = knr_agent(pm.Normal, mu=0.5, sigma=0.8), stats.norm(0.5, 0.8)
    assert agent.sampler.name == "conjugate"
    draws = knr_draws(agent.sample_posterior(400, 2))
    assert worst_error(draws, knr_moments(knr_grid, prior, KNR_OPTIMISM)) < 4
    assert worst_error(draws, knr_moments(knr_grid, prior, 0)) > 8


def test_pm_sample_on_knr_with_a_student_prior_matches_quadrature(knr_grid):
    agent, prior = knr_agent(pm.StudentT, nu=3, mu=0.5, sigma=0.6), stats.t(3, 0.5, 0.6)
    assert agent.sampler.name == "nuts" and "'W' is not pm.Normal" in agent.sampler.reason
    options = {"tune": 300, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 0}
    draws = knr_draws(pm.sample(600, model=agent.model, **options))
    assert worst_error(draws, knr_moments(knr_grid, prior, KNR_OPTIMISM)) < 4
    assert worst_error(draws, knr_moments(knr_grid, prior, 0)) > 8


def test_each_row_has_its_closed_form_under_a_prior_of_its_own():
    rng, model_class = np.random.default_rng(0), mops.LQR(np.eye(2), 1, 1, state_scale=1)
    mean, sd, noise = rng.normal(size=(2, 3)), rng.uniform(0.2, 2, (2, 3)), np.array([0.3, 1.5])
    pairs, following = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    agent = mops.MOPS(model_class)
    rows = {"state": list(pairs[:, :2]), "action": pairs[:, 2], "next_state": list(following)}
    agent.tell({"episode": range(5), "step": 0, "reward": 0} | rows)
    base = GaussianBase(agent.posterior.statistics, 0.5, mean, sd, None)
    centre = base.weights(np.zeros((2, 3)), noise)
    roots = np.stack([base.weights(np.tile(e, (2, 1)), noise) - centre for e in np.eye(3)], axis=2)
    for i, precision in enumerate(0.5 / noise**2):
        covariance = np.linalg.inv(np.diag(sd[i] ** -2) + precision * pairs.T @ pairs)
        pull = mean[i] / sd[i] ** 2 + precision * pairs.T @ following[:, i]
        np.testing.assert_allclose(centre[i], covariance @ pull)
        np.testing.assert_allclose(roots[i] @ roots[i].T, covariance)


def test_scores_are_the_models_potentials_and_deterministics_are_reported():
    model_class = mops.LQR(1, 1, 3, state_scale=1)
    with pm.Model(coords=model_class.coords) as prior:
        pm.Deterministic("twice", 2 * pm.Normal("A", shape=(1, 1)))
    agent = mops.MOPS(model_class, prior, eta_prime=0.5, optimism=0.1, seed=0)
    agent.tell(TABLE | {"reward": 0.0})
    draw = agent.sampler.chain(np.random.default_rng(0)).draw(agent.posterior.target)
    variables, model = draw.variables(), agent.model
    assert variables["twice"] == 2 * variables["A"]
    point = {model[name]: variables[name] for name in model_class.dims}
    for name, score in draw.scores().items():
        expected = model[name].eval(point, mode="FAST_COMPILE", on_unused_input="ignore")
        assert score == pytest.approx(expected)


def normal(name="A", **options):
    return pm.Normal(name, shape=(1, 1), **options)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda: pm.Potential("stable", -(normal().sum() ** 4)), "'stable' in the prior depends"),
        (lambda: pm.Normal("seen", normal("B"), observed=[[1.0]]), "'seen' in the prior depends"),
        (lambda: normal(sigma=pm.HalfNormal("scale")), "parameters of 'A' are random"),
        (lambda: normal(transform=pm.distributions.transforms.log, initval=[[1.0]]), "transform"),
        (lambda: pm.Deterministic("A", 2 * normal("half")), "not itself a free"),
        (lambda: pm.TruncatedNormal("A", lower=0, shape=(1, 1)), "not pm.Normal"),
        (lambda: pm.Pareto("noise", 2, 0.1, shape=1), "'noise' is none of"),
        (lambda: pm.Gamma("eta", 2, 2), "also has ['eta']"),
    ],
)
def test_any_other_prior_is_left_to_nuts(write, reason):
    model_class = mops.LQR(1, 1, 3, state_scale=1)
    with pm.Model(coords=model_class.coords) as prior:
        write()
    sampler = mops.MOPS(model_class, prior).sampler
    assert sampler.name == "nuts" and reason in sampler.reason


@pytest.mark.parametrize(
    ("noise", "cdf"),
    [
        ((pm.Exponential, 2), stats.expon(scale=1 / 2).cdf),
        ((pm.Gamma, 2, 3), stats.gamma(2, scale=1 / 3).cdf),
        ((pm.HalfCauchy, 1), stats.halfcauchy.cdf),
        ((pm.HalfStudentT, 3, 1), lambda x: 2 * stats.t.cdf(x, 3) - 1),
        ((pm.InverseGamma, 3, 1), stats.invgamma(3).cdf),
        ((pm.LogNormal, -1, 0.001), stats.lognorm(0.001, scale=np.exp(-1)).cdf),
    ],
)
def test_without_data_the_noise_follows_its_prior(noise, cdf):
    agent = lqr_agent(0, noise)
    target = agent.posterior.prior_target()
    base, levels = agent.sampler.family.base(target), np.linspace(0.05, 0.95, 7)
    sds = np.ravel([base.noise(np.array([level]))[0] for level in levels])
    np.testing.assert_allclose(cdf(sds), levels, atol=0.04)
