"""Writes docs/targets.md from the rules and the measured results: python -m docs.build_targets"""
# ruff: noqa: E501  (the page has long table rows)

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from padtool._targets.catalogue import TARGETS
from padtool._targets.rules import Lack, Rule, Target

PAGE = Path(__file__).with_name("targets.md")
RESULTS = Path(__file__).parents[1] / "tests/support/real_targets/results.json"
_FORMATS = {"onnx": "ONNX", "tflite": "TFLite"}
_LACKS = {
    Lack.STEPS: "a Slice with steps",
    Lack.GATHER: "a Gather",
    Lack.FACTORS: "a Mul by a factor for each place",
    Lack.BATCH_CONCAT: "a Concat along the batch of a single channel",
}

TEXT = """\
<!-- Written by `python -m docs.build_targets`. Edit that script or the rules, not this page. -->
# Targets

```sh
padtool check model.onnx --target opencv
padtool rewrite model.onnx --target opencv -o for_opencv.onnx
```

**padtool checks padding alone.** A model that passes can still hold an operator, a type or an opset
that the target lacks.

A site breaks a rule if the target refuses it or computes it wrongly. At a dynamic size, one bad size
is enough. The exception is a Pad that copies cells: a dynamic axis is taken to be longer than what
the Pad adds, unless that amount grows with the axis. A *warning* is about old versions of the target,
or about memory; it fails no check and causes no rewrite.

The column *cure* gives the `--to` form that usually fixes a rule, or `--target` if it usually takes
[that rewrite](rewrites.md#--target), or the reason why no rewrite helps. `rewrite --target`
picks the cure for you. `check` tries every form on your model, and names one wherever it clears that
rule or warning at that site. It prefers a form after which no site fails in a new way.

Two kinds of site cannot be fixed for any target. One breaks its format's own rules in a way that
leaves no defined meaning, as `auto_pad="SAME"` does; every target reports it as `illegal`. The other
is a site for which [runtimes give different results](padding.md#where-runtimes-disagree).

*Run* means that the rules were [tested on the real target](#measured). *Read* means that they come
from the source code or page named beside each. Later releases of a target may differ.

{overview}

## Sites that cannot be judged

`check` passes only what it judged. If a rule needs something that is not known of a site, the site
gets a finding with the rule `unjudged`, and `check` and `rewrite --target` exit 1. Its message names
the open rules and what would decide them. A site passes if no rule needs the unknown value.

| unknown | what decides it |
| --- | --- |
| A kernel, a size or a Pad's amounts that follow from an input's size | `--shape` |
| A Pad's amounts, axes or fill that only a run gives | Make them constant in the source model. |
| The element type of a Pad | Add it to `value_info`. |
| An operator that onnxruntime's optimiser wrote | Check the model from before that step. |
| An operator that pads and is no site, such as DeformConv | Nothing in padtool. Try it on the target. |

{sections}

## Measured

On x86-64 Linux, with the versions in `tests/support/real_targets/requirements.txt` and onnx2tf
1.29.24. `make real-targets` installs them and repeats the runs.

### Rules against the real targets

Each target ran seeded random models of one operator, most of them awkward on purpose: sizes up to 9 (TFLite: 16), kernels up
to 5 (9), strides up to 4 (5), with dilations, uneven pads, `ceil_mode` and `output_shape`. Operators
and strides that a target lacks whatever the padding are left out. ONNX results are compared with
loops written from the ONNX specification, and TFLite results with LiteRT's reference kernels. For
XNNPACK, the delegate must also take the whole model. For Vela, working means that every operator is
placed on the NPU; for torch-mlir, that the model converts.

{sweeps}

| column | counts the models that |
| --- | --- |
| fail | The target refuses or computes wrongly. |
| missed | Pass `check`, but fail in the target. |
| needless | Fail `check`, but work in the target. The wrong cells happened not to matter, or the rule is for another opset. |
| cured | Failed, and work after `rewrite --target`. |
| not cured | Pass `check` after the rewrite, but still fail. |

For the remaining failures, padtool finds no rewrite that keeps the output, and says so.

The rules were corrected against those models. The next sweep has another seed and larger numbers:
sizes up to 16 (TFLite: 28), kernels up to 7 (10) and strides up to 5 (6). No rule was corrected
against it, so it shows what to expect on other models. Its misses for `tflite-micro` and its failed
cures for `xnnpack` are MIRROR_PADs that add more cells than their axis has, for which LiteRT gives no
result to compare with.

{held_out}

`tests/targets/showcases.py` holds single cases, each of which works after the rewrite:

| target | model | before |
| --- | --- | --- |
| onnxruntime | Dilated SAME Conv | Refused. |
| onnxruntime | Dilated SAME MaxPool | Wrong output. |
| opencv | SAME_LOWER Conv with stride 2, or a 1-D Conv with pads (2,0) | Wrong output. |
| opencv | ConvTranspose with pads (0,1) | Refused. |
| onnx2torch | SAME Conv, or AveragePool with pads (0,1) | Refused. |
| ncnn | SAME_UPPER MaxPool with stride 2 | Wrong output. |
| tvm | SAME_LOWER MaxPool with stride 3 on 8 cells | Wrong output. |
| vela | SAME MAX_POOL_2D with stride 4, or TRANSPOSE_CONV to an odd size | Left on the CPU. |
| tflite-micro | PAD with int64 amounts before a convolution | Refused. |
| tflite-micro | Convolution behind SPACE_TO_BATCH_ND, in int8 or with a dynamic batch | Wrong output. |

### The TFLite Micro arena

The arena is the memory that TFLite Micro needs for a model. The table gives the bytes that its
recording allocator reports: for the original, after `--to explicit`, after `--to folded` on that
result, and after `--to folded --grow-kernels`.
All give equal outputs in TFLite Micro. The first model is in
`models/`; the others are public models from `../shared/corpus`.

{arenas}

## A target of your own

```python
import padtool

small_pads = padtool.Rule(
    "pads_above_one",
    "A convolution can pad by at most 1.",
    lambda site: site.kind == "conv" and any(max(pair) > 1 for pair in site.pads),
    fix="split",
)
my_npu = padtool.Target("my-npu", [small_pads], formats=["onnx"])

padtool.check("model.onnx", my_npu).findings
padtool.rewrite("model.onnx", target=my_npu).save("for_my_npu.onnx")
```

| field | meaning |
| --- | --- |
| `Rule.name`, `sentence` | The stable name and the message of a finding. |
| `Rule.broken_by` | A function that takes a site and returns true if it breaks the rule. A rewrite also calls it on each spelling and new Pad that it considers. |
| `Rule.fix` | `explicit`, `same`, `folded`, `split`, `symmetric`, `constant`, `concat` or None. |
| `Rule.source`, `warning` | Where the rule comes from, and whether it only warns. |
| `Rule.no_cure` | Why no rewrite cures the rule. The page of `check` shows it where none helps. |
| `Target.name`, `rules` | Its name in reports, and a list of rules. |
| `Target.formats` | `onnx`, `tflite` or, by default, both. |
| `Target.about`, `run` | What it is, and whether its rules were tried on it. |
| `Target.lacks` | What a rewrite must not add: `slice_steps` (a Slice with steps), `gather`, `mul_factors` (a Mul by a factor for each place) or `batch_concat` (a Concat along the batch of a single channel). |

A site is what `padtool.inspect` lists. The attributes from `input_size` down to `output_padding` are
None if they do not apply or are unknown, as on an illegal site. A single number in them, such as a
dynamic length, can be None too. `drift` is always None for a rule.

A rule need not handle what is unknown. If it reads such a None and then returns false, or raises a
`TypeError`, the site is [unjudged](#sites-that-cannot-be-judged). So test `kind` first, and read only
the axes that matter. To fail such a site outright, return true.

| attribute | value |
| --- | --- |
| `name`, `graph`, `op` | Where it is, and the format's name for the operator. |
| `kind` | `conv`, `conv_transpose`, `max_pool`, `average_pool`, `lp_pool` or `pad`. |
| `spelling` | `same_upper`, `same_lower`, `valid`, `explicit`, `pad` or `invalid`. |
| `input_size`, `output_size` | The spatial axes of a window operator, or every axis of a Pad. |
| `pads` | A (begin, end) pair for each of those axes, also where the file says SAME. |
| `kernel`, `strides`, `dilations` | One number for each spatial axis. |
| `fill`, `mode` | The value that pads, and a Pad's `constant`, `reflect`, `symmetric`, `edge` or `wrap`. |
| `ceil_mode`, `count_include_pad` | Of a pool, and of an average pool. |
| `output_padding` | Of a transposed convolution. |
| `opset` | Of the default ONNX domain; None in TFLite. |
| `copied_bytes` | The size of a Pad's output. |
| `notes` | [Remarks](codes.md), each with a `code` and a `message`. |
| `traits` | Those of the strings below that hold. |

| trait | holds if |
| --- | --- |
| `pads_attribute`, `output_shape` | An ONNX window operator has that attribute. |
| `pads_agree` | It has both, and `pads` is what `output_shape` implies. |
| `indices` | A MaxPool has its second output. |
| `behind_pad` | A Pad feeds the window operator directly. |
| `from_pytorch` | It is an average pool, and the file names `pytorch` as its producer. |
| `no_kernel_shape` | A transposed or quantised ONNX convolution lacks that attribute. |
| `before_add` | A TFLite Pad feeds an ADD directly. |
| `fill_input`, `axes_input` | A Pad has that input. |
| `computed_amounts`, `computed_fill`, `computed_axes` | That input is not a stored constant, even if padtool can work it out. |
| `run_time_fill` | The fill is unknown until the model runs. |
| `int64_amounts` | The amounts of a TFLite Pad are int64. |

Rules see five more traits, which `inspect` does not list:

| trait | holds if |
| --- | --- |
| `float16`, `unknown_type` | A Pad's data is float16, or of a type that the file does not give. |
| `never_crops` | A Pad's amounts vary, and are never negative. |
| `short_amounts` | Its amounts vary with the input's size, and padtool does not see them grow with it. |
| `behind_border` | A Concat that does a Pad's work feeds the window operator directly. |
"""


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(headings)
    lines = [names, ["---"] * len(names), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def rule_row(rule: Rule) -> tuple[str, ...]:
    name = f"`{rule.name}` (warning)" if rule.warning else f"`{rule.name}`"
    if rule.warning:
        return name, rule.sentence, rule.fix or "", rule.source
    why = rule.no_cure
    cure = f"{rule.fix}, in part. {why}" if rule.fix and why else why or rule.fix or "`--target`"
    return name, rule.sentence, cure, rule.source


def section(target: Target) -> str:
    rules = (rule_row(rule) for rule in target.rules if rule.name != "illegal")
    evidence = "Run." if target.run else "Read, not run."
    rows = table(("rule", "restriction", "cure", "source"), rules)
    if lacks := " or ".join(_LACKS[lack] for lack in target.lacks):
        evidence += f" A rewrite for it never adds {lacks}."
    return f"## {target.name}\n\n{target.about} {evidence}\n\n{rows}"


def arena_row(name: str, used: dict[str, int]) -> tuple[str, ...]:
    changes = (
        f"{used[form]:,} ({used[form] / used['original'] - 1:+.1%})"
        for form in ("explicit", "folded", "grown")
    )
    return name, f"{used['original']:,}", *changes


def sweep_table(figures: dict[str, dict[str, int]]) -> str:
    counts = ("models", "fail", "missed", "needless", "cured", "uncured")
    rows = {name: figures[name] for name, target in TARGETS.items() if target.run}
    rows["all"] = {count: sum(row[count] for row in rows.values()) for count in counts}
    lines = (
        (name, *(f"{row[count]:,}" for count in counts), f"{row['cured'] / row['fail']:.1%}")
        for name, row in rows.items()
    )
    return table(("target", *counts[:-1], "not cured", "cured of failing"), lines)


def page() -> str:
    results = json.loads(RESULTS.read_text())
    overview = (
        (f"[{name}](#{name})", _FORMATS[target.formats[0]], "run" if target.run else "read")
        for name, target in TARGETS.items()
    )
    arenas = sorted(results["arenas"].items(), key=lambda item: not item[0].startswith("stem"))
    return TEXT.format(
        overview=table(("target", "reads", "evidence"), overview),
        sections="\n\n".join(map(section, TARGETS.values())),
        sweeps=sweep_table(results["sweeps"]),
        held_out=sweep_table(results["held_out"]),
        arenas=table(
            ("model", "original", "explicit", "folded", "grown"), (arena_row(*a) for a in arenas)
        ),
    )


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
