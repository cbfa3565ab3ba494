"""What the manual refers to exists, and what exists is in the manual."""

import dataclasses
import inspect
import re
import typing
from functools import cache

import pytest
from manual import PAGES, ROOT, anchors, links
from typer.main import get_command

import onnxwright
from onnxwright._cli import main
from onnxwright._cli.app import app

PUBLIC = {name: getattr(onnxwright, name) for name in onnxwright.__all__}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            destination = page.parent / path if path else page
            assert destination.exists(), link
            assert not anchor or anchor in anchors(destination), link


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {ROOT / link for link in links(PAGES[0])}


def test_the_files_for_extending_exist():
    named = re.findall(r"`([\w/]+/[a-z_.]+)`", (ROOT / "docs" / "extending.md").read_text("utf-8"))
    homes = (ROOT, ROOT / "src" / "onnxwright")
    assert named and [name for name in named if not any((h / name).exists() for h in homes)] == []


@cache
def options():
    """Of each command, without their dashes."""
    main(["--version"])  # Attaches the commands.
    return {
        name: {spelling.lstrip("-") for option in command.params for spelling in option.opts}
        for name, command in get_command(app).commands.items()
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_options_that_a_page_names_exist(page):
    named = set(re.findall(r"`--(?:no-)?([a-z0-9-]+)", page.read_text("utf-8")))
    if page.name != "migrating.md":  # It has those of other tools.
        assert named <= set().union({"help"}, *options().values())


def test_every_command_is_shown():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in options() if f"onnxwright {name}" not in manual] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_python_page_is_complete(name):
    page, thing = (ROOT / "docs" / "python.md").read_text("utf-8"), PUBLIC[name]
    rows = [row for row in page.splitlines() if re.match(rf"\|[^|]*`{name}[`(]", row)]
    assert rows or name == "OnnxwrightError"
    parts = set()
    if inspect.isfunction(thing):
        shared = {"input_shapes", "dims", "progress"}
        spelled = {option.replace("-", "_") for option in options().get(name, ())}
        parts = set(inspect.signature(thing).parameters) - spelled - shared
    elif dataclasses.is_dataclass(thing):
        parts = set(inspect.get_annotations(thing))
    assert parts <= set(re.findall(r"\w+", "".join(rows)))


def test_the_types_that_users_receive_are_public():
    def own_types(hint):
        for argument in typing.get_args(hint):
            yield from own_types(argument)
        if isinstance(hint, type) and hint.__module__.startswith("onnxwright."):
            yield hint.__name__

    received = set()
    for thing in PUBLIC.values():
        if inspect.isfunction(thing):
            received.update(re.findall(r"\b[A-Z]\w+", thing.__annotations__["return"]))
        elif dataclasses.is_dataclass(thing):
            hints = typing.get_type_hints(thing, localns={"ModelProto": object}).values()
            received.update(name for hint in hints for name in own_types(hint))
    assert received - PUBLIC.keys() == {"Callable", "None"}
