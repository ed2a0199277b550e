"""What each operator's schema cannot say, by family. A recipe draws only cases whose result the standard defines."""

from strategies._recipes import (  # noqa: F401
    attention,
    containers,
    control,
    conversions,
    elementwise,
    images,
    indexing,
    linear,
    movement,
    norms,
    recurrent,
    reductions,
    sources,
    spectra,
    text,
    windows,
)
