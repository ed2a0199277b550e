"""A zoo of real pretrained models, each in several precisions, on which to look for false alarms.

    python -m benchmarks.zoo FOLDER [NAME...]            writes FOLDER/NAME/fp32.onnx and inputs.npz
    python -m benchmarks.zoo FOLDER [NAME...] --derive   adds fp16.onnx and, for some, int8.onnx

Exporting needs torch, transformers, timm, onnxscript and the model hub. Deriving needs only onnx, onnxruntime, numpy
and sympy, and no network. One inputs.npz serves every precision of a model.
"""

from __future__ import annotations

import argparse
import graphlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from benchmarks.plain import onnxruntime

Feed = dict[str, NDArray[Any]]

RATE = 16_000
SENTENCES = """\
The ferry to the island leaves twice a day in winter.
Could you send me the invoice before Friday?
She planted tomatoes along the sunny side of the fence.
Interest rates rose for the third quarter in a row.
My laptop freezes whenever I plug in the second monitor.
Whisk the eggs with sugar until the mixture turns pale.
The goalkeeper saved two penalties, and the crowd went wild.
Octopuses can squeeze through any gap wider than their beak.
Thanks, that fixed it!
The court ruled that the contract had never been valid.
Heavy snow is expected above 1,500 metres tonight.
He practised the same eight bars on the cello all afternoon.
Take one tablet with water after each meal.
Why does the moon look larger near the horizon?
Although the bridge was finished a year late, it cost less than the council had feared.
I would not stay at this hotel again.
The empire's roads carried grain, soldiers and gossip.
Please keep your seat belt fastened while the sign is on.
A prime number has exactly two divisors.
Our neighbour's dog barks at every bicycle.
The novel opens with a funeral and ends with a wedding.
Turn left at the bakery, then follow the canal for a mile.
Vaccines teach the immune system to recognise a threat.
We are hiring two electricians and a site manager.
The battery lasts about nine hours, but the screen is dim.
Nobody answered.
Glaciers carved these valleys long before anyone farmed them.
How do I reset my password without access to my email?
The children built a fort out of sofa cushions.
Turnout was highest among voters over sixty.
This jacket is waterproof and folds into its own pocket.
The telescope found water vapour around a distant planet.
I am sorry that I missed your birthday.
Bees dance to tell each other where the flowers are.
The meeting has been moved to room 204 at half past three.
Coffee prices doubled after frost ruined the harvest.
The painter mixed her own pigments from clay and soot.
If the tests pass, merge the branch and tag a release.
What a wonderful surprise it was to see you both!
Tenants must give one month's notice in writing.
The marathon route climbs steeply in its last five kilometres.
Many languages have no separate words for blue and green.
Smoke from the forest fire closed the airport for two days.
Is there a vegetarian option on the menu?
Grandfather repaired clocks, and the house never stopped ticking.
Steel expands as it warms, so engineers leave small gaps between the rails.
The film was too long, yet I cried at the end.
After the storm had passed, the fishermen counted their boats, mended their nets and went back to sea.
""".splitlines()


def picture(side: int, mean: Any = (0.485, 0.456, 0.406), std: Any = (0.229, 0.224, 0.225)) -> NDArray[np.float32]:
    """A sun over rippled ground, normalised by channel."""
    y, x = np.mgrid[:side, :side] / side
    sun = np.exp(-((x - 0.65) ** 2 + (y - 0.3) ** 2) / 0.015)
    ground = (1 + np.tanh(20 * (y - 0.6 - 0.08 * np.sin(7 * x)))) / 2
    sky = np.stack([0.3 + 0.3 * y + 0.6 * sun, 0.5 + 0.2 * y + 0.4 * sun, 0.9 - 0.5 * sun], axis=-1)
    grass = (0.8 + 0.2 * np.sin(40 * x + 25 * y))[..., None] * [0.3, 0.55, 0.2]
    pixels = np.clip(sky + ground[..., None] * (grass - sky), 0, 1)
    return np.ascontiguousarray(((pixels - mean) / std).transpose(2, 0, 1)[None], np.float32)


def voice(seconds: int = 3) -> NDArray[np.float32]:
    """Syllables of one vowel: the harmonics of a gliding pitch, shaped by three formants, over faint noise."""
    t = np.arange(seconds * RATE) / RATE
    pitch = 130 + 25 * np.sin(2 * np.pi * 0.7 * t)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    wave = np.zeros_like(t)
    for k in range(1, 30):
        for formant in (700, 1200, 2600):
            wave += np.sin(k * phase) / k / (1 + ((k * pitch - formant) / 120) ** 2)
    wave *= 0.3 * np.sin(2 * np.pi * 2 * t) ** 2 / np.abs(wave).max()
    return np.asarray(wave + np.random.default_rng(0).normal(0, 0.002, t.size), np.float32)


def pretrained(kind: str, repository: str) -> Any:
    return getattr(import_module("transformers"), kind).from_pretrained(repository)


def download(repository: str, file: str) -> Path:
    return Path(import_module("huggingface_hub").hf_hub_download(repository, file))


def tokenised(repository: str, folder: Path, samples: int = 0) -> Feed:
    """Give the longest sentence as the model's input, and write the first `samples` to a file each."""
    tokeniser = pretrained("AutoTokenizer", repository)
    feeds = [{k: np.array([v], np.int64) for k, v in tokeniser(sentence).items()} for sentence in SENTENCES]
    for number, feed in enumerate(feeds[:samples]):
        (folder / "sentences").mkdir(exist_ok=True)
        save_feed(feed, folder / "sentences" / f"{number:02}.npz")
    return max(feeds, key=lambda feed: feed["input_ids"].size)


def save_feed(feed: dict[str, Any], path: Path) -> None:
    np.savez(path, **feed)


def export(model: Any, feed: Feed, outputs: list[str], folder: Path, *, dynamo: bool, text: bool = False) -> Feed:
    """Export a module that takes the feed by keyword. A model of `text` takes a batch of any size and length."""
    torch = import_module("torch")

    def forward(self: Any, *tensors: Any) -> Any:
        result = self.model(**dict(zip(feed, tensors, strict=True)))
        return result if torch.is_tensor(result) else tuple(result[name] for name in outputs)

    wrapper = type("Model", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = model
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            tuple(map(torch.from_numpy, feed.values())),
            folder / "fp32.onnx",
            input_names=list(feed),
            output_names=outputs,
            dynamic_axes={name: {0: "batch", 1: "sequence"} for name in [*feed, *outputs]} if text else None,
            opset_version=18 if dynamo else 17,
            dynamo=dynamo,
            external_data=False,
        )
    return feed


def resnet18(folder: Path) -> Feed:
    model = import_module("timm").create_model("resnet18.a1_in1k", pretrained=True)
    config = model.pretrained_cfg
    feed = {"x": picture(config["input_size"][-1], config["mean"], config["std"])}
    return export(model, feed, ["logits"], folder, dynamo=False)


def dinov2(folder: Path) -> Feed:
    model = pretrained("AutoModel", "facebook/dinov2-small")
    return export(model, {"pixel_values": picture(224)}, ["last_hidden_state"], folder, dynamo=True)


def detr(folder: Path) -> Feed:
    model = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50")
    return export(model, {"pixel_values": picture(320)}, ["logits", "pred_boxes"], folder, dynamo=False)


def t5_encoder(repository: str, folder: Path) -> Feed:
    model = pretrained("T5EncoderModel", repository)
    return export(model, tokenised(repository, folder, 16), ["last_hidden_state"], folder, dynamo=False, text=True)


def whisper() -> tuple[Any, NDArray[np.float32]]:
    extractor = pretrained("AutoFeatureExtractor", "openai/whisper-tiny")
    features = extractor(voice(), sampling_rate=RATE, return_tensors="np").input_features
    return pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"), features


def whisper_encoder(folder: Path) -> Feed:
    model, features = whisper()
    return export(model.model.encoder, {"input_features": features}, ["last_hidden_state"], folder, dynamo=False)


def whisper_decoder(folder: Path) -> Feed:
    model, features = whisper()
    model.config.use_cache = model.model.decoder.config.use_cache = False
    heard = model.model.encoder(import_module("torch").from_numpy(features)).last_hidden_state.detach().numpy()
    tokeniser = pretrained("AutoTokenizer", "openai/whisper-tiny")
    prompt = f"<|startoftranscript|><|en|><|transcribe|><|notimestamps|> {SENTENCES[0]}"
    tokens = np.array([tokeniser.encode(prompt, add_special_tokens=False)], np.int64)
    feed = {"input_ids": tokens, "encoder_hidden_states": heard}
    return export(model.model.decoder, feed, ["last_hidden_state"], folder, dynamo=True)


def wav2vec2(folder: Path) -> Feed:
    """The convolutional front end and the first four of twelve layers, which keeps the file small."""
    repository = "facebook/wav2vec2-base-960h"
    model = pretrained("Wav2Vec2Model", repository)
    del model.encoder.layers[4:]
    samples = pretrained("AutoFeatureExtractor", repository)(voice(), sampling_rate=RATE, return_tensors="np")
    return export(model, {"input_values": samples.input_values}, ["last_hidden_state"], folder, dynamo=False)


def distilgpt2(folder: Path) -> Feed:
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    model.config.use_cache = False
    return export(model, tokenised("distilbert/distilgpt2", folder), ["logits"], folder, dynamo=True)


def smollm2(folder: Path) -> Feed:
    """The first 13 of 30 layers. From the third on, the squares in its norms overflow in fp16."""
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = pretrained("AutoModel", repository).float()
    del model.layers[13:]
    model.config.use_cache = False
    model.set_attn_implementation("eager")
    return export(model, tokenised(repository, folder), ["last_hidden_state"], folder, dynamo=False, text=True)


def minilm(folder: Path) -> Feed:
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(download(repository, "onnx/model.onnx"), folder / "fp32.onnx")
    shutil.copyfile(download(repository, "onnx/model_quantized.onnx"), folder / "int8.onnx")
    return tokenised("sentence-transformers/all-MiniLM-L6-v2", folder, len(SENTENCES))


def piper(folder: Path) -> Feed:
    repository, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(download(repository, file), folder / "fp32.onnx")
    table = json.loads(download(repository, f"{file}.json").read_text(encoding="utf-8"))["phoneme_id_map"]
    phonemes = "_".join("^həlˈoʊ wˈɜːld.$")  # noqa: RUF001
    tokens = np.array([[table[phoneme][0] for phoneme in phonemes]], np.int64)
    scales = np.array([0, 1, 0], np.float32)  # Both noise scales are zero, so that runs can be compared.
    return {"input": tokens, "input_lengths": np.array([tokens.size], np.int64), "scales": scales}


def kokoro(folder: Path) -> Feed:
    shutil.copyfile(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), folder / "fp32.onnx")
    return {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]], np.int64),
        "style": (np.random.default_rng(0).standard_normal((1, 256)) * 0.1).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for body in bodies(node) for inner in body.node for name in reads(inner))]


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put the nodes in order, and keep one of any that are exact copies."""
    nodes = list({node.SerializeToString(): node for node in graph.node}.values())
    for node in nodes:
        for body in bodies(node):
            sort_nodes(body)
    writer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {index: [writer[name] for name in reads(node) if name in writer] for index, node in enumerate(nodes)}
    del graph.node[:]
    graph.node.extend(nodes[index] for index in graphlib.TopologicalSorter(needs).static_order())


def halve_file(source: Path, target: Path) -> None:
    converter = import_module("onnxruntime.transformers.float16")
    model = converter.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    sort_nodes(model.graph)  # The converter appends its casts at the end, and some releases repeat one.
    onnx.save(model, target)


def halve(folder: Path) -> None:
    halve_file(folder / "fp32.onnx", folder / "fp16.onnx")


def quantise_dynamically(folder: Path) -> None:
    # Convolutions stay in float, as ONNX Runtime advises dynamic quantisation for transformers' products only.
    import_module("onnxruntime.quantization").quantize_dynamic(
        onnx.load(folder / "fp32.onnx"), folder / "int8.onnx", op_types_to_quantize=["MatMul", "Gather"]
    )


def quantise_statically(folder: Path) -> None:
    """Write QDQ pairs, calibrated on the model's picture, its mirror images and its channels reversed."""
    ((name, image),) = np.load(folder / "inputs.npz").items()
    feeds = iter([{name: np.flip(image, axis).copy()} for axis in range(image.ndim)])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    import_module("onnxruntime.quantization").quantize_static(folder / "fp32.onnx", folder / "int8.onnx", reader)


@dataclass(frozen=True)
class Model:
    write: Callable[[Path], Feed]  # Leaves fp32.onnx in a folder, and gives its inputs.
    quantise: Callable[[Path], None] | None = None


HEALTHY = {
    "resnet18": Model(resnet18, quantise_statically),
    "whisper-encoder": Model(whisper_encoder, quantise_dynamically),
    "piper": Model(piper),
    "minilm": Model(minilm),
    "dinov2": Model(dinov2),
    "whisper-decoder": Model(whisper_decoder),
    # In true fp16 arithmetic the squares in its layer norms overflow.
    "t5": Model(partial(t5_encoder, "google-t5/t5-small"), quantise_dynamically),
    "wav2vec2": Model(wav2vec2),
    "detr": Model(detr),
    "distilgpt2": Model(distilgpt2),
}
# Models that fp16 may break.
FRAGILE = {
    "flan-t5": Model(partial(t5_encoder, "google/flan-t5-small")),
    "kokoro": Model(kokoro),
    "smollm2": Model(smollm2),
}
MODELS = HEALTHY | FRAGILE


def describe(path: Path) -> str:
    """Check a model, run it once on ONNX Runtime's CPU provider, and say what it took."""
    onnx.checker.check_model(path)
    nodes = len(onnx.load(path).graph.node)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = dict(np.load(path.with_name("inputs.npz")))
    start = time.perf_counter()
    outputs = session.run(None, feed)
    seconds = time.perf_counter() - start
    remark = "" if all(np.isfinite(output).all() for output in outputs) else ", not finite"
    return f"{path.parent.name}/{path.name}: {nodes} nodes, {path.stat().st_size / 1e6:.0f} MB, {seconds:.3f} s{remark}"


def write(folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    save_feed(MODELS[folder.name].write(folder), folder / "inputs.npz")
    return [describe(folder / "fp32.onnx")]


def derive(folder: Path) -> list[str]:
    halve(folder)
    if quantise := MODELS[folder.name].quantise:
        quantise(folder)
    return [describe(path) for path in (folder / "fp16.onnx", folder / "int8.onnx") if path.exists()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--derive", action="store_true", help="make the other precisions of the models in FOLDER")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"no model is named {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    present = [name for name in MODELS if (arguments.folder / name / "fp32.onnx").exists()]
    names = arguments.names or (present if arguments.derive else list(MODELS))
    if not names:
        parser.error(f"{arguments.folder} holds no model; export some first, without --derive")
    failed = False
    with ProcessPoolExecutor(None if arguments.derive else 1) as pool:
        jobs = {name: pool.submit(derive if arguments.derive else write, arguments.folder / name) for name in names}
        for name, job in jobs.items():
            if error := job.exception():
                print(f"{name} failed: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
                failed = True
            else:
                print(*job.result(), sep="\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
