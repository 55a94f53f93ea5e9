"""For scrapyd-deploy, which would otherwise write one. pyproject.toml describes the package."""

from setuptools import setup

setup()
