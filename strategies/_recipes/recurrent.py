"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

from strategies._draft import SELDOM, Draft, recipe

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@recipe("RNN GRU LSTM", direction=("forward", "reverse", "bidirectional"), input_forget=(0,), weight=SELDOM)
def _recurrent(n: Draft) -> None:
    """Open: what a coupled forget gate is, whether `clip` bounds the cell, and Y beyond a sequence's length."""
    x, hidden = n.tensor((3,), (-2, 2), fits=lambda shape: max(shape[:2]) <= 5), n.choose("hidden", (1, 2, 3, 5))
    steps, batch = x.shape[:2][:: -1 if n["layout"] else 1]
    ways, rows = 1 + (n["direction"] == "bidirectional"), hidden * _GATES[n.op]
    state = (batch, ways, hidden) if n["layout"] else (ways, batch, hidden)
    shapes = {"B": (ways, 2 * rows), "initial_h": state, "initial_c": state, "P": (ways, 3 * hidden)}
    optional: dict[str, Any] = {
        name: n.array(shape, (-0.5, 0.5), style="plain") for name, shape in shapes.items() if n.wants(name)
    }
    w, r = (n.array((ways, rows, columns), (-0.5, 0.5), style="plain") for columns in (x.shape[2], hidden))
    ragged = n.sometimes("ragged", 4)
    lengths = n.integers((batch,), 1 if ragged else steps, steps) if ragged or n.sometimes("lengths", 4) else None
    last = n.choose("activation", (None, None, None, "Tanh", "Sigmoid", "Softsign", "HardSigmoid", "ScaledTanh"))
    tuned = last in ("HardSigmoid", "ScaledTanh")
    # Whether a function without parameters uses up an alpha is unclear, so either all have them or none.
    functions = [last] * len(_DEFAULTS[n.op]) if tuned else [*_DEFAULTS[n.op][:-1], last]
    n.emit(
        x,
        w,
        r,
        sequence_lens=lengths,
        hidden_size=hidden,
        activations=functions * ways if last else None,
        activation_alpha=[0.25] * len(functions) * ways if tuned else None,
        activation_beta=[0.75] * len(functions) * ways if tuned else None,
        clip=0.5 if n.op != "LSTM" and n.sometimes("clip", 3) else None,
        outputs=[False, True, n.op == "LSTM"] if ragged else None,
        peak=6,
        **optional,
    )
