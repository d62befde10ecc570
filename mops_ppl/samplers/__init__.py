"""Three ways to draw from the posterior, and the choice between them."""

from mops_ppl.posterior import Posterior
from mops_ppl.samplers.base import Chain, Declined, Draw, Sampler, SamplingWarning
from mops_ppl.samplers.conjugate import Conjugate
from mops_ppl.samplers.enumeration import Enumeration
from mops_ppl.samplers.nuts import Nuts

__all__ = ["Chain", "Draw", "Enumeration", "Sampler", "SamplingWarning", "choose_sampler"]

_EXACT: dict[str, type[Enumeration | Conjugate]] = {
    "enumerate": Enumeration,
    "conjugate": Conjugate,
}


def choose_sampler(posterior: Posterior, name: str = "auto") -> Sampler:
    """Return the named sampler, or for "auto" the fastest that can serve the prior."""
    if name == "nuts":
        return Nuts(posterior, "you asked for it")
    if name in _EXACT:
        try:
            return _EXACT[name](posterior)
        except Declined as reason:
            raise ValueError(
                f"sampler={name!r} does not apply: {reason}. Use sampler='auto'."
            ) from None
    if name != "auto":
        raise ValueError(f"sampler must be 'auto', 'enumerate', 'conjugate' or 'nuts': {name!r}.")
    reasons = []
    for sampler in _EXACT.values():
        try:
            return sampler(posterior)
        except Declined as reason:
            reasons.append(f"no {sampler.name} sampler, as {reason}")
    return Nuts(posterior, "; ".join(reasons))
