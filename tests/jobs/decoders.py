"""A tiny decoder with a cache, and a decode loop that shares no code with the product."""

import json

import numpy as np
import onnx
from onnx import numpy_helper

from tests.helpers import evaluate, parse

WIDTH, VOCABULARY, POSITIONS = 16, 50, 40
OPTIMUM = ("past_key_values.0.key", "past_key_values.0.value", "present.0.key", "present.0.value")
_GRAPH = """
g (int64[batch,new] input_ids, int64[batch,total] attention_mask, int64[batch,new] position_ids,
   float[batch,1,past,16] "{0}", float[batch,1,past,16] "{1}")
  => (float[batch,1,total,16] "{2}", float[batch,1,total,16] "{3}", float[batch,new,50] logits)
<int64[1] one = {{1}}, int64[2] two = {{1, 2}}, int64 limit = {{{limit}}}, float full = {{1}}, float far = {{-1000}}> {{
    places = {place}
    word = Gather(words, input_ids)
    place = Gather(positions, places)
    sum = Add(word, place)
    x = Unsqueeze(sum, one)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
    keys = Concat<axis = 2>("{0}", k)
    values = Concat<axis = 2>("{1}", v)
    "{2}" = {out}(keys)
    "{3}" = {out}(values)
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    raw = MatMul(q, turned)
    seen = Cast<to = 1>(attention_mask)
    unseen = Sub(full, seen)
    penalty = Mul(unseen, far)
    mask = Unsqueeze(penalty, two)
    scores = Add(raw, mask)
    shares = Softmax(scores)
    mixed = MatMul(shares, values)
    both = Add(mixed, x)
    hidden = Squeeze(both, one)
    {head}
}}"""


def decoder(path, names=OPTIMUM, limit=None, out="Identity", head="logits = MatMul(hidden, wo)", **weights):
    place = "Identity(position_ids)" if limit is None else "Min(position_ids, limit)"
    model = parse(_GRAPH.format(*names, limit=limit or 0, place=place, out=out, head=head))
    rng = np.random.default_rng(1)
    shapes = {"words": (VOCABULARY, WIDTH), "positions": (POSITIONS, WIDTH), "wo": (WIDTH, VOCABULARY)}
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    made = {
        name: rng.standard_normal(shape) / (4 if name[0] == "w" and len(name) == 2 else 1)
        for name, shape in shapes.items()
    }
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(a), n) for n, a in {**made, **weights}.items())
    onnx.save(model, path)
    return path


def decode(path, prompt, steps, forced=None):
    """Each step's logits."""
    model, tokens, rows = onnx.load(path), list(prompt), []
    kind = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[3].type.tensor_type.elem_type)
    key = value = np.zeros((1, 1, 0, WIDTH), kind)
    for step in range(steps):
        past = key.shape[2]
        feeds = {"input_ids": np.array([tokens[past:]]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        feeds |= {"position_ids": np.arange(past, len(tokens))[None], OPTIMUM[0]: key, OPTIMUM[1]: value}
        key, value, logits = evaluate(model, feeds).values()
        rows.append(logits[0, -1])
        tokens.append(int(forced[step] if forced is not None else rows[-1].argmax()))
    return np.array(rows)


def write_tokenizer(folder):
    model = {"type": "WordLevel", "vocab": {f"word{n}": n for n in range(VOCABULARY)}, "unk_token": "word0"}
    parts = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    content = {"version": "1.0", **parts, "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}}
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps({**content, "model": model}))
