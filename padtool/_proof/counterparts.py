# forwards
# ruff: noqa
from padtool._proof.wiring import Counterparts as Counterparts
