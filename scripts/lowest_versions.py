"""Print pip constraints that hold each dependency to the lowest release that we admit."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[1] / "pyproject.toml"

if __name__ == "__main__":
    for line in tomllib.loads(PROJECT.read_text("utf-8"))["project"]["dependencies"]:
        requirement = Requirement(line)
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        print(f"{requirement.name}=={floor}")
