"""Options that `mops run` and `mops fit` share."""

import argparse
from collections.abc import Mapping
from typing import Any

_SETTINGS = ("preset", "eta", "eta_prime", "optimism", "hope", "generator", "sampler", "seed")


def count(text: str) -> int:
    """Read a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def add_problem(parser: argparse.ArgumentParser, horizon: str, reward_range: str) -> None:
    """Add the options that size the default class, given the words for their defaults."""
    add = parser.add_argument
    add("--horizon", type=count, metavar="H", help=f"steps in an episode (default: {horizon})")
    add("--discount", type=float, metavar="D", help="of each later reward, in (0, 1] (default: 1)")
    add(
        "--reward-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help=f"bounds on one reward (default: {reward_range})",
    )


def add_settings(parser: argparse.ArgumentParser) -> Any:
    """Add the settings of the posterior and of its summary. Return the group of the former."""
    settings = parser.add_argument_group("agent", "These override a model file's `settings`.")
    add = settings.add_argument
    add("--eta", type=float, help="weight of the squared reward error")
    add("--eta-prime", type=float, help="weight of the transition log-likelihood")
    add("--sampler", help="auto (the default), enumerate, conjugate or nuts")
    add = parser.add_argument_group("posterior summary").add_argument
    add("--draws", type=count, metavar="N", help="per chain (default: 150, fewer if slow)")
    add("--chains", type=count, metavar="N", help="(default: 4, or 2 if slow)")
    return settings


def words(given: Mapping[str, Any]) -> list[str]:
    """Return the options that give these values, without those that are None."""
    found = []
    for name, value in given.items():
        if isinstance(value, bool):
            found.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            found += [f"--{name.replace('_', '-')}", *map(str, values)]
    return found


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `MOPS` that the command line gives."""
    given = {name: getattr(arguments, name, None) for name in _SETTINGS}
    return {name: value for name, value in given.items() if value is not None}
