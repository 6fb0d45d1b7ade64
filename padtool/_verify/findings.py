# forwards
# ruff: noqa
from padtool._verify.steps import VerifyOutcome as VerifyOutcome
from padtool._verify.verdict import Findings as Findings
