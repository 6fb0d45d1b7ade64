"""Arithmetic on dynamic lengths, against the same arithmetic on each number."""

import operator

from hypothesis import given
from hypothesis import strategies as st

from padtool._core import lengths
from padtool._core.geometry import Remainders
from padtool._core.lengths import Periodic
from padtool._core.notes import Cause

EXACT = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "* k": (operator.mul, operator.mul),
    "// k": (operator.floordiv, operator.floordiv),
}
ALL = EXACT | {
    "*": (operator.mul, operator.mul),
    "max": (lengths.maximum, max),
    "min": (lengths.minimum, min),
    "either": (lengths.either, lambda a, b: a if (a + b) % 3 else b),
    "or empty": (lambda a, b: lengths.or_empty(a - b), lambda a, b: max(a - b, 0)),
}


def expressions(names, operators):
    def larger(parts):
        def with_operator(name):
            return st.tuples(st.just(name), parts, st.integers(1, 4) if "k" in name else parts)

        return st.sampled_from(sorted(operators)).flatmap(with_operator)

    return st.recursive(st.sampled_from(names) | st.integers(-3, 8), larger, max_leaves=6)


def value(expression, variables, on_numbers):
    if not isinstance(expression, tuple):
        return variables.get(expression, expression)
    name, *parts = expression
    return ALL[name][on_numbers](*(value(part, variables, on_numbers) for part in parts))


def inputs(*names):
    return {name: lengths.unknown(Cause(name), least=1) for name in names}


@given(expressions(["n"], EXACT))
def test_sums_factors_and_strides_are_exact_at_every_length(expression):
    variables = inputs("n")
    result = value(expression, variables, on_numbers=False)
    assert isinstance(result, int) or result.variable is variables["n"].variable
    for n in range(1, 100):
        expected = value(expression, {"n": n}, on_numbers=True)
        assert (result if isinstance(result, int) else result.formula(n)) == expected


@given(expressions(["n", "m"], ALL), st.integers(2, 6), st.integers(-2, 5))
def test_what_is_claimed_of_any_result_holds(expression, stride, bound):
    result = value(expression, inputs("n", "m"), on_numbers=False)
    size, is_bounded = lengths.axis_size(result, stride), lengths.is_at_least(result, bound)
    for n in range(1, 14):
        for m in range(1, 8):
            number = value(expression, {"n": n, "m": m}, on_numbers=True)
            assert not is_bounded or number >= bound
            # No window slides over an empty axis.
            if isinstance(size, Remainders) and number != 0:
                assert number in size
            assert not isinstance(size, int) or number == size


def test_the_remainder_of_a_sum_of_two_inputs_is_kept():
    n, m = inputs("n", "m").values()
    assert lengths.axis_size(2 * n + 4 * m + 1, 2) == Remainders(2, frozenset([1]))
    assert lengths.axis_size(2 * n + m, 2) is None


def test_a_remainder_survives_more_strides_than_the_longest_period():
    (length,) = inputs("n").values()
    for _ in range(40):
        length = (length + 1) // 2
    assert lengths.axis_size(length * 2, 2) == Remainders(2, frozenset([0]))


@given(st.integers(-9, 9), st.lists(st.integers(-9, 9), min_size=1, max_size=4), st.integers(1, 6))
def test_a_function_has_one_form_whatever_period_it_is_given_with(step, offsets, multiple):
    function = Periodic(step, tuple(offsets))
    least = Periodic.of(function, len(offsets))
    assert Periodic.of(function, len(offsets) * multiple) == least
    assert [least(n) for n in range(-20, 20)] == [function(n) for n in range(-20, 20)]
