"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read_string(Path("settings.ini").read_text(encoding="utf-8"))
config = parser["DEFAULT"]

# The papermill notebooks and the recipes ship in the wheel as packages. What builds the book does not.
SHIPPED = {"vitcl.notebooks": "nbs/experiments", "vitcl.recipes": "nbs/recipes"}

setup(
    version=config["version"],
    description=config["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    keywords=config["keywords"].split(),
    author=config["author"],
    license_expression=config["license"],
    python_requires=f">={config['min_python']}",
    install_requires=config["requirements"].split(),
    extras_require={
        key.removesuffix("_requirements"): value.split()
        for key, value in config.items()
        if key.endswith("_requirements")
    },
    packages=[*find_packages(include=["vitcl", "vitcl.*"], exclude=["vitcl.book"]), *SHIPPED],
    package_dir=SHIPPED,
    package_data={package: ["*.ipynb", "*.j2", "*.json", "*.yaml", "*/*.yaml"] for package in SHIPPED},
    entry_points={"console_scripts": config["console_scripts"].split(), "nbdev": ["vitcl=vitcl._modidx:d"]},
)
