"""What the source imports from other packages is declared, bounded and public."""

import ast
import importlib.metadata
import sys

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.installing import ROOT, requirements

# pydantic fixes its version, and documents these names as its own.
COME_WITH_ANOTHER = {"pydantic_core"}


def imported_names():
    """Yield the dotted name of each thing that the source imports from another package."""
    for path in (*ROOT.glob("services/**/*.py"), *ROOT.glob("gateway/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_imported_package_is_declared_and_each_name_public():
    declared = {canonicalize_name(Requirement(text).name) for text in requirements()}
    providers = importlib.metadata.packages_distributions()

    for name in set(imported_names()):
        package, *parts = name.split(".")
        if package in {*sys.stdlib_module_names, *COME_WITH_ANOTHER} or "shiftboss" in package:
            continue
        assert declared.intersection(map(canonicalize_name, providers[package])), name
        assert not any(part.startswith("_") or part == "internal" for part in parts), name


def test_each_dependency_has_an_upper_bound():
    for text in requirements():
        if Requirement(text).name == "tzdata":
            continue  # It is data with calendar versions, and must stay fresh.
        assert {"<", "<="} & {limit.operator for limit in Requirement(text).specifier}, text
