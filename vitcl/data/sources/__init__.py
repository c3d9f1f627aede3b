"""A reader for each kind of source, and the one check that all of them pass through."""

from vitcl.data.sources.digits import read_digits
from vitcl.data.sources.opening import NAMED, Data, open_source, require_used
from vitcl.data.sources.source import Source
from vitcl.data.sources.table import ReadingSettings

__all__ = ["NAMED", "Data", "ReadingSettings", "Source", "open_source", "read_digits", "require_used"]
