"""The coordinates in which a model is sampled. They never change its distribution.

Most variables keep PyMC's transform. Two kinds would defeat NUTS in it.

Dirichlet variables
    A row is g / sum(g) with g ~ Gamma(a, 1). For a tiny a, log g has a tail of length 1 / a and g
    underflows. The coordinate z has log g = z - exp(-z) / (a + seen), where `seen` is what the data
    adds to a. It is then close to a standard Gumbel at any a. The row's total is free to have any
    law, and is given the one under which the g are independent given the data.
Normal mean rewards, and mixtures of normals
    They are written as a draw from their law given the rewards and their parents: one standard
    normal coordinate picks the component, and another the place in it. Their parents then see
    their marginal, which has no funnel whether the rewards are few or exact.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from mops_ppl.priors.sparse import dirichlet_shapes
from mops_ppl.samplers.base import State
from mops_ppl.samplers.nuts.normals import Conditional, conditional

TINY = 1e-100
# PyMC's own transform serves a Dirichlet whose parameters are constants of at least this.
DENSE_SHAPE = 0.5
MAX_LEVELS = 2


class Coordinates:
    """Some terms of a model, and some outputs, as graphs of unconstrained variables.

    Parameters
    ----------
    model : pm.Model
        A private copy, since its transforms are changed.
    terms : sequence of variables
        The random variables and potentials whose log-densities are summed.
    outputs : mapping of str to tensor
        Graphs of the model's variables.

    Attributes
    ----------
    free : dict
        Maps each coordinate variable to the model's variable that it stands for.
    logp : tensor
    outputs : dict of str to tensor
        Those given, and ``log_prior.<name>`` for each Dirichlet in new coordinates.
    standard : list of variables
        The coordinates that are standard normal whatever the rest is. `logp` leaves them out.
    picks : list of variables
        The other coordinates that pick a component. They have no gradient.
    seen : list of variables
        Further inputs of the graphs, which `count` works out from the data.
    replaced : list of variables
        The model's variables that have new coordinates.
    """

    def __init__(self, model: pm.Model, terms: Sequence[Any], outputs: Mapping[str, Any]) -> None:
        self._model, self._terms = model, list(terms)
        # Starting points are then made for these variables alone.
        own = model.free_RVs = [x for x in model.free_RVs if x in self._terms]
        self._dirichlets = [x for x in own if _is_sparse_dirichlet(model, x)]
        laws, marginal = self._integrate_normals()
        self.replaced = [*laws, *self._dirichlets]
        for x in self.replaced:
            model.rvs_to_transforms[x], model.rvs_to_values[x] = None, x.type(x.name)
        self.free = {model.rvs_to_values[x]: x for x in own if x not in self.replaced}
        self.seen = [pt.tensor(f"{x.name}_seen__", shape=x.type.shape) for x in self._dirichlets]
        self.outputs = dict(zip(outputs, self._of_values(*outputs.values()), strict=True))
        kept = [x for x in terms if x not in self.replaced and not (laws and x.name == "reward")]
        self.logp = self._of_values(marginal)[0] + (model.logp(kept) if kept else 0)
        values = [self._normal(x, law) for x, law in laws.items()]
        values += map(self._dirichlet, self._dirichlets, self.seen, strict=True)
        forms = {
            model.rvs_to_values[x]: value.astype(x.dtype)
            for x, value in zip(self.replaced, values, strict=True)
        }
        graphs = [self.logp, *self.outputs.values()]
        while found := forms.keys() & set(ancestors(graphs)):
            x = next(x for x in forms if x in found)
            graphs = [forms[x] if y is x else y for y in graphs]
            graphs = graph_replace(graphs, {x: forms[x]}, strict=False)
        self.logp, self.outputs = graphs[0], dict(zip(self.outputs, graphs[1:], strict=True))
        used, normals = set(ancestors([self.logp])), [z for z, x in self.free.items() if x in laws]
        self.standard = [z for z in normals if z not in used]
        self.picks = [z for z in normals if z in used and z.name.endswith("_pick__")]
        self.logp -= sum(pt.sum(z**2) for z in normals if z in used) / 2

    def count(self, centre: State, data: Mapping[Any, np.ndarray]) -> list[np.ndarray]:
        """Return `seen`, given a typical point of the model's value variables and its data.

        It is the power of each entry in the rest of the density. Where that varies from point to
        point, as for the weights of a mixture, it only says which entries cannot vanish.
        """
        if not self._dirichlets:
            return []
        rng, names = np.random.default_rng(0), [x.name for x in self._dirichlets]
        other = centre | {n: centre[n] * rng.uniform(0.5, 1, centre[n].shape) for n in names}
        inputs, function = self._counter
        with np.errstate(all="ignore"):
            first, second = (
                function(*(data[x] if x in data else point[x.name] for x in inputs))
                for point in (centre, other)
            )
        return [
            np.array(np.nan_to_num(x if np.allclose(x, y) else x.clip(0, 1)), float, order="C")
            for x, y in zip(first, second, strict=True)
        ]

    @cached_property
    def _counter(self) -> tuple[list[Any], Any]:
        model = self._model
        evidence = [x for x in self._terms if x.name == "transition" or x in model.observed_RVs]
        total, counts = model.logp(evidence) if evidence else pt.zeros(()), []
        for x in reversed(self._dirichlets):
            value = model.rvs_to_values[x]
            slope = pt.grad(total, value, disconnected_inputs="ignore", null_gradients="return")
            known = isinstance(slope.type, pt.TensorType)
            counts.append(pt.maximum(value * slope, 0) if known else pt.zeros_like(value))
            # An entry that cannot vanish is worth one observation to its parameter.
            needed = pytensor.gradient.disconnected_grad(pt.minimum(counts[-1], 1))
            [shapes] = self._of_values(dirichlet_shapes(x))
            total += pt.sum(needed * pt.log(pt.maximum(shapes, TINY)))
        used = set(ancestors(counts))
        inputs = [x for x in (*model.value_vars, *model.data_vars) if x in used]
        twins = {x: x.type() for x in inputs}
        counts = graph_replace(counts[::-1], twins)
        options = {"mode": "FAST_COMPILE", "allow_input_downcast": True}
        return inputs, pytensor.function(list(twins.values()), counts, **options)

    def _integrate_normals(self) -> tuple[dict[Any, Conditional], Any]:
        """Integrate normal variables out of the reward term, from the lowest level up.

        Return the law of each given those above it, and what is left of the term.
        """
        model, laws = self._model, dict[Any, Conditional]()
        if (term := model.named_vars.get("reward")) not in self._terms:
            return laws, pt.zeros(())
        for x in sorted(model.free_RVs, key=lambda x: (-x.ndim, -model.free_RVs.index(x))):
            # Each level makes the graph several times larger, which a scalar is not worth.
            if laws and (x.ndim == 0 or len(laws) == MAX_LEVELS):
                break
            if model.rvs_to_transforms[x] is None and (law := conditional(x, term)):
                laws[x] = law
                term = graph_replace(term, {x: x.type.filter_variable(law.best.astype(x.dtype))})
                term += law.log_marginal
        return laws, term if laws else pt.zeros(())

    def _normal(self, variable: Any, law: Conditional) -> Any:
        log_mass, centre, sd = self._of_values(law.log_mass, law.centre, law.sd)
        z = self._coordinate(variable, "standard")
        places = centre + sd * z[..., None]
        if type(variable.owner.op) is pm.Normal.rv_type:
            return places[..., 0]
        pick = self._coordinate(variable, "pick")
        edges = pt.cumsum(pt.special.softmax(log_mass, axis=-1), axis=-1)[..., :-1]
        component = pt.sum(pt.erfc(-pick / np.sqrt(2))[..., None] / 2 > edges, axis=-1)
        chosen = pt.eq(pt.arange(places.shape[-1]), component[..., None])
        return pt.sum(chosen * places, axis=-1)

    def _dirichlet(self, variable: Any, seen: Any) -> Any:
        z = self._coordinate(variable, "gumbel")
        [given] = self._of_values(dirichlet_shapes(variable))
        a = pt.maximum(given.astype("float64"), TINY) + pt.zeros_like(z)
        tail, total, pin = pt.exp(-z) / (a + seen), a.sum(axis=-1), seen.sum(axis=-1)
        log_g = z - tail
        log_sum, log_gamma = pt.logsumexp(log_g, axis=-1), pt.gammaln(a)
        self.logp += pt.sum(a * log_g - pt.exp(log_g) - log_gamma + pt.log1p(tail))
        self.logp += pt.sum(pin * log_sum + pt.gammaln(total) - pt.gammaln(total + pin))
        logs = pt.special.log_softmax(log_g, axis=-1)
        # Over log-ratios, since the density over the simplex is infinite where an entry underflows.
        density = pt.sum((a > TINY) * (a * logs - log_gamma)) + pt.sum(pt.gammaln(total))
        self.outputs[f"log_prior.{variable.name}"] = density
        return pt.exp(logs)

    def _coordinate(self, variable: Any, kind: str) -> Any:
        z = pt.tensor(f"{variable.name}_{kind}__", dtype="float64", shape=variable.type.shape)
        self.free[z] = variable
        return z

    def _of_values(self, *graphs: Any) -> list[Any]:
        return self._model.replace_rvs_by_values(list(graphs))


def _is_sparse_dirichlet(model: pm.Model, variable: Any) -> bool:
    shapes, transform = dirichlet_shapes(variable), model.rvs_to_transforms[variable]
    if shapes is None or getattr(transform, "name", None) not in ("simplex", "softmax"):
        return False  # a transform of the user's own may narrow the support
    if not set(model.basic_RVs).isdisjoint(ancestors([shapes])):
        return True
    return bool(shapes.eval(mode="FAST_COMPILE").min() < DENSE_SHAPE)
