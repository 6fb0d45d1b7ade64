# forwards
# ruff: noqa
