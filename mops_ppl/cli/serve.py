"""`mops serve`: ask and tell over HTTP."""

import argparse
import os
from typing import Any


def add_parser(commands: Any) -> argparse.ArgumentParser:
    """Describe the command."""
    parser = commands.add_parser(
        "serve",
        help="ask and tell over HTTP",
        description="Serve studies over HTTP, for an environment in another process or language.",
        epilog="If the variable MOPS_TOKEN is set, clients must send it as a bearer token.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL.py", help="model files that studies may use")
    add("--db", default="studies.sqlite", help="where studies are kept (default: %(default)s)")
    add("--host", default="127.0.0.1", help="beyond loopback, needs a token (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    return parser


def execute(arguments: argparse.Namespace) -> None:
    """Serve until interrupted."""
    from mops_ppl.service import serve

    serve(
        arguments.models,
        database=arguments.db,
        host=arguments.host,
        port=arguments.port,
        # Not an option, since every user of a machine can read its command lines.
        token=os.environ.get("MOPS_TOKEN"),
    )
