"""Each name in the API reference has its parameters, what it returns and an example.

`make docs` runs the examples. A method may share its class's example, if that uses it.
"""

import re
from pathlib import Path

import griffe
import pytest
import yaml

import mops_ppl as mops

ROOT = Path(__file__).resolve().parents[1]
# The library makes these and hands them to the user, who never calls their constructors.
HANDED_OVER = {"Episode", "Round"}


def members_of(owner, options):
    """Return what mkdocstrings shows of a module or a class, apart from attributes."""
    if "members" in options:
        return [owner[name] for name in options["members"] or () if not owner[name].is_attribute]
    own = [name for name, member in owner.members.items() if not member.is_alias]
    hidden = [pattern.removeprefix("!") for pattern in options.get("filters", ["!^_"])]
    return [
        owner[name]
        for name in (owner.is_module and owner.exports) or own
        if not any(re.search(pattern, name) for pattern in hidden)
        and not owner[name].is_attribute
        and (owner.is_module or owner[name].docstring)
    ]


def shown(entry, options):
    if not entry.is_module:
        yield entry.final_target if entry.is_alias else entry
    if not entry.is_function:
        for member in members_of(entry, options):
            yield from shown(member, {k: v for k, v in options.items() if k != "members"})


def sections_of(entry):
    parsed = entry.docstring.parse("numpy", warnings=False) if entry.docstring else []
    return {section.kind.value: section.value for section in parsed}


def faults_of(entry):
    sections, faults = sections_of(entry), []
    described = {parameter.name.lstrip("*") for parameter in sections.get("parameters", ())}
    if entry.name not in HANDED_OVER and (entry.is_function or "__init__" in entry.members):
        missing = {parameter.name for parameter in entry.parameters} - described - {"self", "cls"}
        faults += [f"no entry for {name}" for name in sorted(missing)]
        defaults = {parameter.name: parameter.default for parameter in entry.parameters}
        # The first of some choices in braces is shown as the default, whatever the signature says.
        for listed in sections.get("parameters", ()):
            real = defaults.get(listed.name)
            if real is not None and str(listed.value).strip("'\"") != str(real).strip("'\""):
                faults.append(f"{listed.name} is shown with the default {listed.value}")
    if entry.docstring and re.search(r"^\w+(, \w+)+( :|$)", entry.docstring.value, re.M):
        faults.append("parameters share a line")
    if entry.is_function and str(entry.returns) != "None" and "returns" not in sections:
        faults.append("no Returns")
    shared = str(sections_of(entry.parent).get("examples")) if entry.parent.is_class else ""
    if ">>>" not in str(sections.get("examples")) and not re.search(rf"\b{entry.name}\(", shared):
        faults.append("no example")
    return faults


@pytest.fixture(scope="module")
def reference():
    package = griffe.load("mops_ppl", search_paths=[ROOT])
    page = (ROOT / "docs/api.md").read_text("utf-8")
    return {
        entry.path: entry
        for path, options in re.findall(r"^::: mops_ppl\.(\S+)(?:\n +options:(.*))?", page, re.M)
        for entry in shown(package[path], yaml.safe_load(options) or {})
    }


def test_every_public_name_is_in_the_reference(reference):
    public = [getattr(mops, name) for name in mops.__all__]
    for module in [thing for thing in public if hasattr(thing, "__all__")]:
        public += [getattr(module, name) for name in module.__all__]
    paths = {f"{thing.__module__}.{thing.__name__}" for thing in public if callable(thing)}
    assert len(paths) > 70
    assert paths - reference.keys() == set()


def test_every_entry_is_complete(reference):
    assert {path: faults for path, entry in reference.items() if (faults := faults_of(entry))} == {}


def test_an_incomplete_entry_is_noticed():
    source = '''
        def f(a, b, c) -> int:
            """Add.

            Parameters
            ----------
            a, b : int
            """
    '''
    with griffe.temporary_visited_module(source) as module:
        faults = faults_of(module["f"])
    assert faults == ["no entry for c", "parameters share a line", "no Returns", "no example"]
