"""`mops sweep`: seeds x settings x priors."""

import argparse
import sys
from contextlib import suppress
from typing import Any

from mops_ppl.cli import options
from mops_ppl.cli.output import print_paths, sigterm_interrupts, stamp


def add_parser(commands: Any) -> argparse.ArgumentParser:
    """Describe the command."""
    parser = commands.add_parser(
        "sweep",
        help="compare settings and priors over seeds",
        description="Run seeds x settings x priors, and write a dataset, a table and a page.",
        epilog="A model file's `priors`, a dict from names to priors, becomes a dimension.",
    )
    add = parser.add_argument
    add("target", metavar="TARGET", help="a Gymnasium id or a .py model file")
    add("--episodes", type=int, required=True, metavar="N", help="episodes in each run")
    add("--out", required=True, metavar="DIR", help="a rerun skips the cells finished here")
    add("--seeds", type=int, default=8, metavar="N", help="seeds 0 to N - 1 (default: %(default)s)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="a setting and its values, as in optimism=default,0,0.1; may be repeated",
    )
    options.add_problem(parser, "the time limit", "the environment's, or none")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="processes (default: one per core)")
    where.add_argument("--address", help="a Dask scheduler, as in tcp://127.0.0.1:8786")
    return parser


@sigterm_interrupts()
def execute(arguments: argparse.Namespace) -> int:
    """Run the sweep. The status is 1 if any cell failed."""
    settings = _read_settings(arguments.set)

    from mops_ppl.sweeps import compare, conclude, sweep, write_outputs

    result = sweep(
        arguments.target,
        arguments.episodes,
        seeds=arguments.seeds,
        settings=settings,
        horizon=arguments.horizon,
        discount=arguments.discount,
        reward_range=arguments.reward_range,
        out=arguments.out,
        workers=arguments.workers,
        address=arguments.address,
        progressbar=sys.stderr.isatty(),
    )
    names = "episodes", "seeds", "horizon", "discount", "reward_range"
    words = options.words({name: getattr(arguments, name) for name in names})
    words += [f"--set={option}" for option in arguments.set]
    stamp(result, arguments.target, ["sweep", arguments.target, *words])
    paths, table = write_outputs(result, arguments.out), compare(result)
    print(
        f"Total {table.attrs['variable']} in {arguments.episodes:,} episodes: the mean over seeds "
        "and the paired difference from the first row, with 90% intervals."
    )
    print(table.to_string(float_format="{:.4g}".format))
    print(*conclude(result))
    print(f"{result.attrs['reused']} of {result['failed'].size} cells were already finished.")
    print_paths(paths)
    return 130 if result.attrs["interrupted"] else int(result["failed"].any())


def _read_settings(given: list[str]) -> dict[str, Any]:
    settings = {}
    for option in given:
        name, _, text = option.partition("=")
        name, words = name.strip().replace("-", "_"), [word.strip() for word in text.split(",")]
        if not all(words) or name in settings:
            raise ValueError(f"--set {option}: name each setting once, as in optimism=0,0.1.")
        values = list(map(_read_value, words))
        settings[name] = values if len(values) > 1 else values[0]
    return settings


def _read_value(word: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return {"default": None, "true": True, "false": False}.get(word.lower(), word)
