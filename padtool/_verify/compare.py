# forwards
# ruff: noqa
from padtool._verify.subject import foldable_steps as foldable_steps
