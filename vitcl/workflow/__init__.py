"""The modules from which vitcl 0.1 offered its public names. Each is another name for today's module."""

import sys

from vitcl.learner import evaluation, learner, predicting
from vitcl.runs import result, run

for _module in (evaluation, learner, predicting, result, run):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
