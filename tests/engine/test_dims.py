import operator
import random

import pytest

from lamina.engine.dims import SizeDependent, at_least_zero, bind, divide, symbol

N, T = symbol("n"), symbol("t")


def test_expressions_bind_to_what_integers_give():
    chooser = random.Random(0)

    def expression(depth):
        if depth == 0:
            return chooser.choice([lambda n, t: n, lambda n, t: t, lambda n, t: 3])
        a, b, k = expression(depth - 1), expression(depth - 1), chooser.randint(1, 5)
        combine = chooser.choice([operator.add, operator.sub, operator.mul])
        finish = chooser.choice([lambda x: x, lambda x: x // k, lambda x: x % k, at_least_zero])
        return lambda n, t: finish(combine(a(n, t), b(n, t)))

    for _ in range(300):
        compute, n, t = expression(3), chooser.randint(0, 9), chooser.randint(1, 30)
        assert bind(compute(N, T), {"n": n, "t": t}) == compute(n, t)


def test_equal_sizes_compare_equal():
    assert N * T * 4 // 2 == T * (N + N)
    assert (T + 2 - 3) // 1 + 1 == T
    assert (2 * T + 1) // 2 == T
    assert N != T


def test_division_is_exact_or_refused():
    assert divide(N * (T - 1) * 6, (T - 1) * 2) == 3 * N
    assert divide(N * 5, 2) is None
    assert divide(6, N) is None


@pytest.mark.parametrize("ask", [int, float, lambda n: n > 1, lambda n: 1 / n, lambda n: n * 0.5])
def test_a_symbol_has_no_value(ask):
    with pytest.raises(SizeDependent):
        ask(N)
