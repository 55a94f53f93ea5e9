"""The download tier of a crawling system. docs/architecture.md is the map of this package."""

from picspider import moved

__version__ = "0.1.0"

moved.install()
