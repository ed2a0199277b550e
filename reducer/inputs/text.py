"""Turn a prompt into tokens and tokens into text, with the files that Hugging Face's libraries write."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from reducer.base.errors import ReducerError

_FILE = "tokenizer.json"


class Tokenizer:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        """`source` is a tokenizer.json, its folder, or the name of a model on the Hub."""
        import tokenizers

        path = Path(source, _FILE) if os.path.isdir(source) else Path(source)
        is_name = not os.path.lexists(source) and path.suffix != ".json" and not path.is_absolute()
        try:
            load = tokenizers.Tokenizer.from_pretrained if is_name else tokenizers.Tokenizer.from_file
            self._tokenizer = found = load(os.fspath(source if is_name else path))
            if hasattr(found, "compile"):  # From release 1.0 on. Users of transformers 4 must have an older one.
                found.padding = found.truncation = None
                self._tokenizer = found.compile()
            else:
                found.no_padding()
                found.no_truncation()
        except Exception as error:  # The library raises the base class.
            what = f"{source} is neither a file nor a model on the Hub" if is_name else f"cannot read {path}"
            raise ReducerError(f"--tokenizer: {what}: {str(error).strip().splitlines()[0]}") from None

    @classmethod
    def beside(cls, folders: Iterable[Path]) -> Tokenizer | None:
        return next((cls(folder) for folder in folders if (folder / _FILE).is_file()), None)

    def encode(self, text: str, with_special_tokens: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=with_special_tokens).ids)

    def decode(self, tokens: Sequence[int], ends: Collection[int]) -> str:
        """Up to the first of the `ends`."""
        count = next((at + 1 for at, token in enumerate(tokens) if token in ends), len(tokens))
        return str(self._tokenizer.decode(list(tokens[:count]), skip_special_tokens=False))


def special_tokens(folders: Iterable[Path], key: str) -> list[int]:
    """Such as `eos_token_id`, if a configuration beside the model gives it."""
    for path in (folder / name for folder in folders for name in ("generation_config.json", "config.json")):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            found = json.loads(path.read_bytes())[key]
            return list(map(int, found if isinstance(found, list) else [found]))
    return []
