"""Is B the same model as A, and if not, where does it first differ?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from padtool import _feeds
from padtool._compare import NotComparable
from padtool._errors import PadtoolError
from padtool._results import Remark
from padtool._runs import SiteRun, Unsupported
from padtool._sites import Site
from padtool._text import counted
from padtool._verify import pairing, values
from padtool._verify.findings import Findings, Subject, input_text
from padtool._verify.geometry import Doubtful, Geometry, really_pads


class Comparison:
    def __init__(self, a: Subject, b: Subject, inputs: _feeds.Inputs | None) -> None:
        self._subjects, self._is_given = (a, b), inputs is not None
        self._runs = runs = values.run_both(a, b, inputs)
        self._geometry, self._found = Geometry(a.model, b.model), Findings()
        self._is_one_format = a.model.format == b.model.format
        is_quantised = any(run.encoding.scale for t in runs.traces for run in t.sites.values())
        # Formats round their integers differently, and one step grows from layer to layer.
        self._judges_values = self._is_one_format or not is_quantised
        is_whole = len(runs.outputs) == len(a.executor.outputs)
        self._outputs_agree = self._judges_values and is_whole and not runs.mismatches
        self._may_be_folded = not self._is_one_format or a.executor.steps != b.executor.steps
        self._other_geometry = self._weights = self._other_weights = self._folded = 0
        self._first_other_output: Remark | None = None

    def findings(self) -> Findings:
        found, (a, b) = self._found, self._subjects
        self._compare(lambda site, _: site.kind != "pad", self._window)
        self._compare(self._is_lone_pad, self._pad)
        self._judge_values()
        first, second = self._runs.traces
        found.note_stop(a, first, self._runs.is_guessed, is_shared=second.stop is not None)
        if second.stop != first.stop:
            found.note_stop(b, second, self._runs.is_guessed, is_shared=first.stop is not None)
        if found.compared:
            text = _tally("The geometry", found.compared, self._other_geometry)
            found.checked.insert(0, text)
        if not found.checked and not found.differences:
            if a.model.data_files or not a.source.same_bytes(b.source):
                found.differ("", "the files differ, and nothing in them can be compared")
            else:
                found.checked.append("The bytes of the two files")
        return found

    def _is_lone_pad(self, site: Site, side: int) -> bool:
        is_absorbed = site.key in self._geometry.absorbed[side]
        return site.kind == "pad" and not is_absorbed and really_pads(site)

    def _compare(
        self, selects: Callable[[Site, int], bool], compare: Callable[[Site, Site], str | None]
    ) -> None:
        models = [subject.model for subject in self._subjects]
        a, b = ([s for s in model.sites if selects(s, at)] for at, model in enumerate(models))
        depths, runs = [model.depths() for model in models], [t.sites for t in self._runs.traces]
        twins = pairing.pair((a, b), depths, runs, by_name=self._is_one_format)
        for site in a:
            if site not in twins:
                self._unpaired(site, "A")
            elif problem := compare(site, twins[site]):
                self._found.differ(site.name, problem)
        taken = set(twins.values())
        for site in b:
            if site not in taken:
                self._unpaired(site, "B")

    def _unpaired(self, site: Site, label: str) -> None:
        """Converters swap a global pool for a mean, or a Pad for a Concat."""
        message = f"this {site.op} is only in {label}"
        is_unjudged = not self._judges_values and not really_pads(site)
        if self._outputs_agree or is_unjudged:
            self._found.skip(site.name, message)
        else:
            self._found.differ(site.name, message)

    def _pad(self, a: Site, b: Site) -> str | None:
        return self._counting(a, lambda: self._geometry.pad_difference(a, b))

    def _counting(self, site: Site, difference: Callable[[], str | None]) -> str | None:
        try:
            problem = difference()
        except (NotComparable, PadtoolError) as error:
            self._found.skip(site.name, str(error))
            return None
        self._found.compared += 1
        self._other_geometry += bool(problem)
        return problem

    def _window(self, a: Site, b: Site) -> str | None:
        one, other = (
            trace.sites.get(site.key, SiteRun())
            for trace, site in zip(self._runs.traces, (a, b), strict=True)
        )
        output = values.output_difference(one, other)
        try:
            problem = self._counting(a, lambda: self._geometry.window_difference(a, b))
        except Doubtful as error:
            problem = self._doubtful(
                a, str(error), output == "" or (output is None and self._outputs_agree)
            )
        if one.weights is not None and other.weights is not None:
            self._weights += 1
            weights, is_foldable = values.weight_difference(one, other)
            if weights and is_foldable and self._may_be_folded and self._outputs_agree:
                self._folded += 1
                return problem
            self._other_weights += bool(weights)
            problem = problem or weights
        if output and not self._first_other_output:
            self._first_other_output = Remark(a.name, output)
        return problem

    def _doubtful(self, site: Site, message: str, computes_alike: bool) -> str | None:
        if computes_alike:
            self._found.skip(
                site.name, f"{message}, but operators around it make up for that in this run"
            )
            return None
        self._found.compared += 1
        self._other_geometry += 1
        follows_from_the_first = self._other_geometry > 1 and message.startswith("input size")
        return None if follows_from_the_first else message

    def _judge_values(self) -> None:
        found, runs = self._found, self._runs
        found.outputs = runs.outputs
        if self._weights:
            folded = f", but for a scale or offset folded into {self._folded}"
            text = _tally("The weights", self._weights, self._other_weights)
            found.checked.append(text + folded * bool(self._folded))
        if runs.problem:
            found.skip("", f"the models were not run: {runs.problem}")
        if not self._judges_values:
            found.skip(
                "", "quantised outputs are shown and not judged, as formats round differently"
            )
            return
        if runs.outputs:
            inputs = input_text(runs.feeds, self._is_given)
            found.checked.append(f"{counted(len(runs.outputs), 'output')} on {inputs}")
        if not found.differences and self._is_one_format:
            found.differences += self._stored_differences()
        if not found.differences and self._first_other_output and not self._outputs_agree:
            site, cause = self._first_other_output, "; the cause lies in an operator before it"
            found.differ(site.name, site.message + cause)
        found.differences += runs.mismatches

    def _stored_differences(self) -> Sequence[Remark]:
        """Other weights, such as a classifier's, whose change the outputs need not show."""
        if self._may_be_folded and self._outputs_agree:
            return []
        a, b = (subject.executor.stored() for subject in self._subjects)
        found = []
        for name in [name for name in a if name in b]:
            with suppress(Unsupported, TypeError, ValueError, LookupError):
                x, y = a[name](), b[name]()
                is_weight = x.dtype.kind == "f" or x.dtype.itemsize == 1 or x.size > 16
                if is_weight and x.shape == y.shape and (gap := values.stored_difference(x, y)):
                    found.append(Remark(name, f"this stored tensor {gap}"))
        return found


def _tally(what: str, sites: int, different: int) -> str:
    return f"{what} of {counted(sites, 'site')}: " + (
        f"different at {different}" if different else "equal"
    )
