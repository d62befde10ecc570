"""`mops fit`: a posterior, a report and a policy table from logged transitions."""

import argparse
from typing import Any

from mops_ppl.cli import options
from mops_ppl.cli.output import POLICY, Folder, note, print_paths, print_posterior


def add_parser(commands: Any) -> argparse.ArgumentParser:
    """Describe the command."""
    parser = commands.add_parser(
        "fit",
        help="learn from a log of transitions",
        description="Turn a log of transitions into a posterior, a report and a policy table.",
    )
    add = parser.add_argument
    add("log", metavar="LOG", help="a CSV or Parquet file")
    add("--out", required=True, metavar="DIR", help="the folder to write to")
    add("--overwrite", action="store_true", help="replace an earlier result in DIR")
    add("--model", metavar="MODEL.py", help="defines `model_class`, and perhaps `prior`")
    options.add_problem(parser, "the longest episode", "the lowest and highest in the log")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the log is unclear")
    add("--encoding", default="utf-8-sig", help="of a CSV file (default: UTF-8)")
    add("--exact-labels", action="store_true", help="keep labels such as Aa and aa apart")
    add = options.add_settings(parser).add_argument
    add("--optimism", type=float, help="include the optimism term, with this weight per episode")
    add("--seed", type=int, help="(default: 0)")
    return parser


def execute(arguments: argparse.Namespace) -> None:
    """Read the log, and write and print what follows from it."""
    from mops_ppl.logs.read import read_numbered

    with Folder(arguments.out) as folder:
        if not arguments.overwrite:
            folder.require_free("Give --overwrite to replace it, or another --out.")
        # A model file lists its labels, so a misspelt one is refused there.
        exact = arguments.exact_labels or arguments.model is not None
        table = read_numbered(arguments.log, arguments.decimal, arguments.encoding, exact)

        from mops_ppl import diagnostics, report
        from mops_ppl.logs import fit, policy
        from mops_ppl.storage.atomic import replace_file
        from mops_ppl.storage.spreadsheet import spreadsheet_csv

        agent = _agent(arguments, table)
        model_class = agent.model_class
        listed = policy.has_policy_table(model_class)
        try:
            fit.tell_log(agent, table)
        except ValueError as error:
            raise ValueError(f"{arguments.log}: {error}") from None
        print(f"{len(table):,} transitions in {agent.n_episodes:,} episodes.")
        print(
            "{!r}, with rewards from {:g} to {:g}.".format(model_class, *model_class.reward_range)
        )
        del table
        note("Sampling the posterior.")
        result = diagnostics.summarise(
            agent,
            draws=arguments.draws,
            chains=arguments.chains,
            optimism=bool(arguments.optimism),
        )
        actions = policy.policy_table(agent) if listed else None
        paths = [folder.save(agent), *report.write_outputs(result, folder.path)]
        print_posterior(result)
        if actions is None:
            print(
                "\nThe class has infinitely many states or contexts, so there is no policy table."
            )
        else:
            paths.append(folder.path / POLICY)
            replace_file(paths[-1], spreadsheet_csv(actions))
            if untried := int((actions["times_tried"] == 0).sum()):
                print(
                    f"\nIn {untried:,} of {len(actions):,} rows, the policy's action was never "
                    "tried in that state (times_tried is 0)."
                )
        print_paths(paths)


def _agent(arguments: argparse.Namespace, table: Any) -> Any:
    from mops_ppl.agent import MOPS
    from mops_ppl.logs.fit import tabular_for
    from mops_ppl.loop.problem import read_model_file

    horizon, reward_range = arguments.horizon, arguments.reward_range
    names: dict[str, Any]
    if arguments.model is None:
        names = {"model_class": tabular_for(table, horizon, reward_range)}
    elif horizon or reward_range:
        raise ValueError(f"{arguments.model} sets the horizon and the reward range. Do so there.")
    else:
        names = read_model_file(arguments.model, required=("model_class",))
    # A fixed seed, so that the same log gives the same files.
    settings: dict[str, Any] = (
        {"seed": 0} | dict(names.get("settings", {})) | options.settings(arguments)
    )
    return MOPS(names["model_class"], names.get("prior"), **settings)
