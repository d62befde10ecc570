"""`mops run`: learn in a Gymnasium environment."""

import argparse
import json
from contextlib import suppress
from typing import Any

from mops_ppl.cli import options
from mops_ppl.cli.output import (
    AGENT,
    Folder,
    note,
    print_paths,
    print_posterior,
    sigterm_interrupts,
    stamp,
)


def add_parser(commands: Any) -> argparse.ArgumentParser:
    """Describe the command."""
    parser = commands.add_parser(
        "run",
        help="learn in an environment",
        description="Let an agent learn, and write its posterior, a report and the agent itself.",
    )
    add = parser.add_argument
    add("target", metavar="TARGET", help="a Gymnasium id or a .py model file")
    length = parser.add_mutually_exclusive_group(required=True).add_argument
    length("--episodes", type=options.count, metavar="N", help="episodes in all")
    length("--steps", type=options.count, metavar="N", help="steps in all, of a continuing task")
    add("--out", required=True, metavar="DIR", help="the folder to write to")
    options.add_problem(parser, "the time limit", "the environment's, or none")
    add("--reset-options", type=_mapping, metavar="JSON", help="passed to each reset")
    earlier = parser.add_mutually_exclusive_group().add_argument
    earlier("--resume", action="store_true", help="continue the run saved in DIR")
    earlier("--overwrite", action="store_true", help="replace an earlier result in DIR")
    add("--save-every", type=float, default=10, metavar="SECONDS", help="(default: %(default)s)")
    add("--quiet", action="store_true", help="show no progress bar")
    add = options.add_settings(parser).add_argument
    add("--optimism", type=float, help="weight of each episode's value; 0 is posterior sampling")
    add(
        "--hope",
        action=argparse.BooleanOptionalAction,
        help="allow for rewards unlike those seen while exploring (default: unless --optimism)",
    )
    add("--preset", help="practical (the default) or paper")
    add("--generator", help="q, uniform, two-sample or design (default: the class's)")
    add("--seed", type=int, metavar="S", help="(default: a random one, which is printed)")
    return parser


@sigterm_interrupts()
def execute(arguments: argparse.Namespace) -> int:
    """Run, save, and write and print the result. The status is 130 after Ctrl-C or SIGTERM."""
    with Folder(arguments.out) as folder:
        saved = folder.path / AGENT
        resuming = arguments.resume and saved in folder.earlier
        if not (resuming or arguments.overwrite):
            offer = "--resume to continue it, " if saved in folder.earlier else ""
            folder.require_free(f"Give {offer}--overwrite to replace it, or another --out.")

        from mops_ppl import diagnostics, report
        from mops_ppl.loop import resumable
        from mops_ppl.loop.problem import describe_choice

        request = resumable.Request(
            arguments.target,
            arguments.episodes,
            arguments.steps,
            arguments.horizon,
            arguments.discount,
            arguments.reward_range and tuple(arguments.reward_range),
            arguments.reset_options,
            options.settings(arguments),
        )
        progress = resumable.resume(request, saved) if resuming else resumable.start(request)
        agent = progress.agent
        if not request.target.endswith(".py"):
            print(describe_choice(agent.model_class))
        print(f"{agent.model_class!r}, preset {agent.preset}, seed {agent.seed}.")
        print(f"Sampler {agent.sampler!r}.")
        if arguments.resume:
            print(f"Resuming after {agent.n_episodes:,} saved episodes.")
        with progress.env:
            run = resumable.advance(
                progress, folder.save, arguments.save_every, not arguments.quiet
            )
        if run is None:
            return 130
        (_print_regret if request.steps is None else _print_rate)(run)
        finished = not request.left(run)
        note("Sampling the posterior." if finished else f"Saved {saved}. Continue with --resume.")
        result = diagnostics.summarise(agent, run, draws=arguments.draws, chains=arguments.chains)
        # An interrupted run is repeated as far as it got.
        played = {request.unit: getattr(request, request.unit) - request.left(run)}
        stamp(result, request.target, _command(arguments, progress, played))
        paths = report.write_outputs(result, folder.path)
        print_posterior(result)
        print_paths([saved, *paths])
    return 0 if finished else 130


def _mapping(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(given := json.loads(text), dict):
            return given
    raise argparse.ArgumentTypeError(f'must be a JSON object, as in {{"low": 0}}, not {text!r}')


def _command(arguments: argparse.Namespace, progress: Any, played: dict[str, int]) -> list[str]:
    """Return the words that repeat the run in one go, even if it was resumed."""
    given = progress.request._asdict() | played
    target, settings = given.pop("target"), given.pop("settings")
    if given["reset_options"] is not None:
        given["reset_options"] = json.dumps(given["reset_options"])
    given |= settings | {"seed": progress.agent.seed}
    given |= {"draws": arguments.draws, "chains": arguments.chains}
    return ["run", target, *options.words(given)]


def _print_rate(run: Any) -> None:
    last = run.tail(episode=max(run.sizes["episode"] // 10, 1))
    steps, lately = (int(part["steps"].sum()) for part in (run, last))
    print(
        f"\n{steps:,} steps. Mean reward {run['episode_return'].sum() / steps:.4g}, "
        f"and {last['episode_return'].sum() / lately:.4g} in the last {lately:,}."
    )
    if "regret" in run:
        best = run["optimal_value"].sum() / steps
        print(f"Regret against the best average reward, {best:.6g}: {run['regret'].sum():.5g}.")
    print(f"Below, an episode is a stretch of {int(run['steps'].max()):,} steps.")


def _print_regret(run: Any) -> None:
    episodes = run.sizes["episode"]
    last = run.tail(episode=max(episodes // 10, 1))
    lately = f"in the last {last.sizes['episode']:,}" if episodes >= 20 else "in the last one"
    print(
        f"\n{episodes:,} episodes. Mean return {run['episode_return'].mean():.4g}, "
        f"and {last['episode_return'].mean():.4g} {lately}."
    )
    if "regret" not in run:
        print("The environment does not expose its true model, so regret is unknown.")
        return
    print(f"Regret against the exact V* = {run['optimal_value'].mean():.6g}:")
    names = {"regret": "pi_M"}
    if not run["executed_regret"].equals(run["regret"]):
        names["executed_regret"] = "executed policy"
    for name, label in names.items():
        total, recent = run[name].sum(), last[name].mean()
        print(f"  {label}: {total:.5g} in all, and {recent:.3g} an episode {lately}")
