import ml_dtypes
import numpy as np
import pytest

from reducer.edits.values import STYLES, invent

TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", [*TYPES, ml_dtypes.int4, ml_dtypes.uint4])
def test_invented_integers_never_outgrow_the_originals(dtype):
    limits, rng = ml_dtypes.iinfo(dtype), np.random.default_rng(0)
    sizes = [
        n for n in (5, 70000, 5000000001, -70000, int(limits.min), int(limits.max)) if limits.min <= n <= limits.max
    ]
    for values in [*([size] for size in sizes), *([size, size // 2] * 9 for size in sizes), sizes]:
        for style in STYLES[2:]:
            if (new := invent(np.array(values, dtype), style, rng)) is not None:
                assert new.dtype == dtype
                assert all(min(0, *values) <= int(number) <= max(0, *values) for number in new), (values, style)
