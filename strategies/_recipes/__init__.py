"""What each operator's schema cannot say, by family. A recipe draws only cases whose result the standard defines."""

from strategies._recipes import elementwise, reductions  # noqa: F401
