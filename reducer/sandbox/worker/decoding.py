"""The decode loop. It runs in the worker, so that the model is loaded once for all steps."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

import numpy as np

from .protocol import Decoding

WHOLE = -1  # In place of an axis, where a cache has not merely grown.


def following(plan: Decoding, feeds: Mapping[str, Any], caches: Mapping[str, Any], tokens: Any) -> dict[str, Any]:
    """The next step's inputs. A decoder without a cache is fed all its tokens again."""
    last = {name: feeds[name][..., -1:] + 1 for name in plan["positions"] if name in feeds}
    last.update({name: feeds[name][..., -1:] for name in plan["repeated"] if name in feeds})
    last[plan["tokens"]] = np.reshape(tokens, (-1, 1))
    new = {name: value if plan["caches"] else np.concatenate([feeds[name], value], -1) for name, value in last.items()}
    for name in (name for name in plan["masks"] if name in feeds):
        mask = feeds[name]
        if name in plan["fixed"]:
            new[name] = np.where(np.arange(mask.shape[1]) == np.flatnonzero(mask.any(0))[-1] + 1, 1, mask)
        else:
            new[name] = np.concatenate([mask, np.ones_like(mask[:, -1:])], 1)
    new.update({name: np.ones_like(feeds[name]) for name in plan["switches"] if name in feeds})
    new.update(caches)
    return {name: np.asarray(new.get(name, old)).astype(old.dtype, copy=False) for name, old in feeds.items()}


def best_tokens(logits: Any) -> Any:
    return np.where(np.isnan(logits), -np.inf, logits).argmax(-1)


class Loop:
    """`kept` holds each step's logits as `STEP`, and what it adds to a cache as `STEP/AXIS/INPUT`."""

    def __init__(self, plan: Decoding, feeds: Mapping[str, Any]) -> None:
        self.kept: dict[str, Any] = {}
        self._plan, self._feeds, self._step = plan, dict(feeds), 0

    @property
    def is_done(self) -> bool:
        return self._step == self._plan["steps"]

    def inputs(self) -> Iterator[dict[str, Any]]:
        """It ends early if a step's outputs were not taken."""
        step = -1
        while step < self._step and not self.is_done:
            step = self._step
            yield dict(self._feeds)

    def take(self, outputs: Mapping[str, Any]) -> None:
        plan, feeds = self._plan, self._feeds
        if any(name not in outputs for name in (plan["logits"], *plan["caches"].values())):
            return
        logits = np.asarray(outputs[plan["logits"]])
        self.kept[str(self._step)] = last = np.array(logits[:, -1] if logits.ndim == 3 else logits, np.float32)
        caches = {}
        for name, output in plan["caches"].items():
            # Optimum's merged decoders give the encoder's cache once, and an empty one from then on.
            if name in feeds and (value := np.array(outputs[output])).size:  # A copy, as a runtime may reuse its own.
                caches[name], axis = value, _grown_along(feeds[name], value)
                added = value if axis == WHOLE else np.split(value, [feeds[name].shape[axis]], axis)[1].copy()
                self.kept[f"{self._step}/{axis}/{name}"] = added
        forced = plan["forced"][self._step : self._step + 1]
        self._feeds = following(plan, feeds, caches, forced[0] if forced else best_tokens(last))
        self._step += 1


def _grown_along(old: Any, new: Any) -> int:
    axes = [at for at, (before, after) in enumerate(zip(old.shape, new.shape)) if before != after]
    if old.ndim != new.ndim or len(axes) != 1:
        return WHOLE
    return axes[0] if np.array_equal(np.split(new, [old.shape[axes[0]]], axes[0])[0], old) else WHOLE
