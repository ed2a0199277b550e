"""Put a cause and its evidence into words."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from reducer.base.failure import Failure, Stage
from reducer.base.units import percent, plural
from reducer.bundle.report import BlockerRecord, Cause, SourcePlace
from reducer.judge import evidence as e
from reducer.judge.evidence import Answer, Blocker, Evidence, Reason
from reducer.subjects import registry

_MOST_REASONS = 4
_BEYOND_MEASURE = 1e9  # A relative error that stands for NaN, or for another shape.
# {who} is the product that is under test, and {what} is the answer's own.
_SUMMARIES = {
    Reason.WRONG_RESULT: "{who} computes a wrong result from a valid model.",
    Reason.CRASHES: "{who} crashes on a valid model.",
    Reason.FAILS: "{who} fails on a valid model.",
    Reason.CARRIES_STATE: "{who} carries state from one run of a model into the next.",
    Reason.COSTS_MORE: (
        "{who} needs far more {what} for a valid model than it does in another release or with other settings."
    ),
    Reason.CONVERTER_MISTAKE: (
        "The tool that converted the model changed what it computes. The runtime is not at fault."
    ),
    Reason.TOOL_MISTAKE: "{who} changes what a valid model computes.",
    Reason.TOOL_WRITES_INVALID: "{who} turns a valid model into an invalid one.",
    Reason.TOOL_BREAKS_MODEL: "{who} turns a model that runs into one that does not.",
    Reason.EXPORT_WRONG: "{who} exports {what} as something that computes another result.",
    Reason.EXPORT_INVALID: "{who} exports {what} as a model that does not run.",
    Reason.EXPORT_RAISES: "{who} fails to export a valid call of {what}.",
    Reason.OPTIMISER_MISTAKE: "{who} translates this correctly, and its optimiser then breaks the model.",
    Reason.EXPORT_REFUSES: "The exporter refuses this on purpose.",
    Reason.OWN_FUNCTION_REFUSED: (
        "The exporter cannot translate this custom or scripted function. "
        "Write it with torch's own operators, or register a translation for it."
    ),
    Reason.OWN_FUNCTION_DIFFERS: (
        "This custom or scripted function is exported as something else than it computes. "
        "Correct its translation, or write it with torch's own operators."
    ),
    Reason.FROZEN_VALUE: "Your code reads a tensor's value in Python, and the export has frozen the example's value.",
    Reason.FROZEN_SIZE: "Your code reads a dynamic size in Python, and the export has frozen the example's size.",
    Reason.KEEPS_STATE: "Your module keeps state from one call to the next, which an ONNX model cannot do.",
    Reason.DROPS_AT_RANDOM: "Dropout is on, so your module's outputs are random.",
    Reason.TAKES_ANOTHER_PATH: "Your code does not always make the calls that the export has recorded.",
    Reason.CANNOT_CAPTURE: "Your code does something that the exporter cannot record.",
    Reason.EXPORT_RAISES_SOMEWHERE: (
        "The export raises, and no call of the module was found that shows it alone. "
        "Look at the error, and at the options of torch.onnx.export."
    ),
    Reason.EXPORT_DIFFERS_SOMEWHERE: (
        "The model differs from the module, and no call was found that shows it alone. "
        "Exporting its submodules one by one would tell where."
    ),
    Reason.REFUSES: "{who} refuses this on purpose.",
    Reason.REFUSES_TOOLS_OUTPUT: "{who} writes a valid model, but one that {what} refuses on purpose.",
    Reason.LEAVES_TO_CPU: "The provider does not support {what} with these types and shapes, so the CPU runs it.",
    Reason.NEEDS_FIXED_SIZES: (
        "The provider leaves {what} to the CPU because the inputs have dynamic sizes, and takes it once they are "
        "fixed. Export the model with fixed sizes."
    ),
    Reason.DOCUMENTED_LOSS: (
        "{who} gives up accuracy for speed here, and documents it. Set {what} to get the right result."
    ),
    Reason.BREAKS_STANDARD: "The model breaks the ONNX standard.",
    Reason.FALSE_DECLARATION: "The model declares a shape that its output does not have.",
    Reason.FROZEN_DIMENSION: (
        "The model declares a dimension as dynamic, and takes only one size of it. "
        "Export it again with that size computed from the input, or declare the dimension as fixed."
    ),
    Reason.TRAINING_MODE: (
        "The model was exported in training mode, so its outputs are random. Export it in evaluation mode."
    ),
    Reason.BAD_VALUES: "The model cannot take these input values.",
    Reason.BAD_SHAPES: (
        "The model cannot take inputs of these shapes. "
        "If it should, the fault is that of the tool that wrote the model."
    ),
    Reason.BAD_PROFILE: "The profile has shapes that the model cannot take.",
    Reason.OUTSIDE_DOMAIN: "NaN or Inf is the model's true result for these inputs.",
    Reason.TOO_LARGE: "A true value is too large for {what}. Keep that node in a wider type.",
    Reason.TOO_LARGE_FOR_INT32: (
        "{who} computes int64 in int32, and a true value is too large for that. "
        "It has no wider integer, so the values must stay within int32."
    ),
    Reason.INFINITE_CONSTANT: "A true value is too large for {what}. Give that constant a finite value.",
    Reason.AMPLIFIES: "Every node is computed correctly, but the model amplifies ordinary {what} too much.",
    Reason.CONVERSION_LOSES: "The conversion is correct, but ordinary {what} costs this model too much accuracy.",
    Reason.ADDS_UP: "Each step is correct, but rounding errors add up in the cache until the logits are far off.",
    Reason.SETTING_STARVES: "It runs out of memory only with the setting '{what}'. Raise that, or drop it.",
    Reason.SETTING_COSTS: "It costs this much only with your own choice of {what}.",
    Reason.MACHINE_LACKS: "This machine lacks the {what}, which the model needs. Install it, and run this again.",
    Reason.OWN_CHECK: "Your own check decides what fails, so no cause was measured.",
    Reason.NO_EXPERIMENT: "An experiment could not be made on this model ({what}).",
    Reason.SLOW_OR_HANGS: (
        "There was no answer in {what} s. A run with a far longer --timeout would tell if it is slow or hangs."
    ),
    Reason.SETTING_MAY_STARVE: "The setting '{what}' may leave it too little memory. A run without that would tell.",
    Reason.OUT_OF_MEMORY: (
        "It runs out of memory, which a wrongly computed size can cause too. A run with more would tell."
    ),
    Reason.PROFILE_MAY_NOT_FIT: "The profile may not fit the model. A run with --shapes would tell.",
    Reason.RUNTIMES_DIFFER_IN_COST: (
        "Two runtimes may differ in {what} by design. A run against another release of this one would tell."
    ),
    Reason.RANDOM: "The model draws random numbers, so its runs differ by design.",
    Reason.NOTHING_RUNS_IT: (
        "No reference runs this either, so the model may be at fault. "
        "If some runtime does run it, name that with --against."
    ),
    Reason.REJECTS_OUR_INPUTS: (
        "The model cannot take the inputs that were generated for it. A run with real --inputs would tell more."
    ),
    Reason.PARSER_REJECTS: "The parser rejects a valid model, and does not say if by design.",
    Reason.READS_LIKE_A_LIMIT: "The model is valid, but the error reads like a limit of the runtime.",
    Reason.REFERENCES_DISAGREE: "The references do not settle who is right. Another one, named with --against, would.",
    Reason.NEAR_THE_NOISE: (
        "The error is a little larger than rounding explains, and no single node is at fault. "
        "If you can accept that error, allow it with --atol and --rtol. A runtime that computes in a wider type would "
        "show whether rounding makes it."
    ),
    Reason.BUG_IN_DOUBTFUL_MODEL: "It looks like a bug, but onnx objects to the model. Mend that, and run this again.",
    Reason.NAN_WITHOUT_REFERENCE: (
        "The reference gives NaN or Inf too, or cannot run it, so look at the model and its inputs first."
    ),
    Reason.NOT_REPEATABLE: (
        "It did not fail again when it was examined. A run with --repeat would tell how often it does."
    ),
    Reason.RUNNER_MAY_BE_WRONG: (
        "{who} may be at fault, and not the conversion. "
        "Checking the converted model alone with --runtime {what} would tell."
    ),
    Reason.MISSES_RECORD: (
        "The runtime and the reference agree with each other, and not with the expected outputs. "
        "So the fault lies in the export, the inputs or the record."
    ),
    Reason.BOTH_MISS_RECORD: (
        "The runtime and the reference miss the expected outputs, and differ from each other too. "
        "Without --expected, that difference is reduced."
    ),
}
# By what the line does, and whether it does that with a size.
_INSTEAD = {
    ("branch", False): "Compute both sides and choose with torch.where(condition, a, b), or use torch.cond.",
    ("branch", True): "Write both sides as one expression, use torch.cond, or export one model for each side.",
    ("number", False): "Keep the value a tensor: drop .item(), int() or float(), and compute with torch's functions.",
    ("number", True): "Use x.shape[i] as it is, without int(), float(), len() or math; write n ** 0.5 for a root.",
    ("count", False): "Replace the Python loop by operations on the whole tensor, with a mask where it must stop.",
    ("count", True): "Replace the Python loop by operations on the whole tensor, such as cumsum or a product.",
    ("array", False): "Stay in torch: drop .numpy(), .tolist() or .data, and use torch.stack for torch.tensor([...]).",
    ("array", True): "Compute with the size itself, or use torch.full((), n), in place of torch.tensor(n).",
    ("value", False): "Keep the value a tensor. For a branch, use torch.where(condition, a, b) or torch.cond.",
    ("python", False): "Write this line with torch's functions, and pass and return only tensors, tuples and dicts.",
    ("state", False): "Take the state as an argument of forward, and return its new value.",
    ("dropout", False): "Call model.eval() before the export, and pass training=self.training to F.dropout.",
    ("varies", False): "Compute this value with torch's functions from the inputs, or pass it in as an input.",
    ("exporting", False): "Make the code for the export compute what the usual code does.",
}


def symptom_of_export(failure: Failure) -> str:
    if failure.stage is Stage.TRANSFORM:
        return f"the export stops with {failure.code}"
    return (
        f"the exported model {'differs from the module' if failure.in_outputs else 'does not run'}: {failure.message}"
    )


def summary(answer: Answer) -> str:
    text = _SUMMARIES[answer.reason].format(who=answer.who, what=answer.what)
    if answer.reason is Reason.REFUSES and answer.what:
        text += f" If a library of yours has the operator, name it with {answer.what}=PATH."
    return text


def record(answer: Answer) -> Cause:
    """With all its evidence, for the user's own eyes."""
    cause = Cause(kind=answer.kind, summary=summary(answer), evidence=sentences(answer.evidence), step=answer.step)
    return {**cause, "source": place} if (place := source_place(answer)) else cause


def public_record(answer: Answer) -> Cause:
    """For a zip: without the user's own names, values and source lines."""
    shown = [_sentence(each) for each in answer.evidence if not isinstance(each, e.Private)]
    return Cause(kind=answer.kind, summary=summary(answer), evidence=list(dict.fromkeys(shown)), step=answer.step)


def sentences(found: Sequence[Evidence]) -> list[str]:
    lines = []
    for each in found:
        text, source = _sentence(each), getattr(each, "source", "")
        if isinstance(each, e.SourceLine):
            if adds_to_name(source, each.node):
                lines.append(text)
        elif isinstance(each, e.Line) or not adds_to_name(source, text):
            lines.append(text)
        else:
            lines.append(f"{text} Source: {source}")
    return list(dict.fromkeys(lines))


def adds_to_name(source: str, name: str) -> bool:
    """TorchScript names a node after its module. A source that holds only that module then says nothing new."""
    return bool(source) and source.removeprefix("in ") not in name.replace("/", ".")


def source_place(answer: Answer) -> SourcePlace | None:
    places = (re.match(r"(.+?):(\d+)(?:[,:]|$)", getattr(each, "source", "")) for each in answer.evidence)
    return next((SourcePlace(file=found[1], line=int(found[2])) for found in places if found), None)


def has_workaround(answer: Answer) -> bool:
    """False if it is known that `workaround` can find none."""
    return answer.reason not in (Reason.MACHINE_LACKS, Reason.NEEDS_FIXED_SIZES)


def blocker_record(blocker: Blocker, most: int | None = _MOST_REASONS) -> BlockerRecord:
    several = [f"{count} of them: {said}" for count, said in blocker.reasons[:most]]
    message = "\n".join(several) if len(several) > 1 else blocker.reasons[0][1]
    return BlockerRecord(op=blocker.op, count=blocker.count, message=message)


def _sentence(found: Evidence) -> str:
    match found:
        case e.Says(who, text):
            return f"{who} says: {text}"
        case e.Runs(runtime):
            return f"{named(runtime)} runs it."
        case e.Rejects(runtime, problem, loads):
            return f"{named(runtime)} {'rejects it too' if loads else 'cannot load it either'}: {problem}"
        case e.Differs(runtime, message, by_body):
            return f"Against {named(runtime, by_body)}: {message}."
        case e.Agrees(runtime, other, by_body):
            return f"{named(runtime, by_body)} gives the same outputs as {named(other) or 'the runtime under test'}."
        case e.NoSecondVote():
            return "No second reference gave a verdict."
        case e.AgreesWithSource(runtime):
            return f"On {named(runtime)}, the converted model agrees with its original."
        case e.Measured(message):
            return f"Measured: {message}."
        case e.Exceeds(excess):
            times = f"{excess:.2g}" if excess < 100 else f"{excess:,.0f}" if excess < 1e4 else "over 10,000"
            return f"The error is {times} times as large as rounding can explain."
        case e.TooLarge(output, error, usable):
            return f"'{output}' is off by {percent(error)} of its size, and the limit is {percent(usable)}."
        case e.PassesWith(setting, without):
            return f"{'Without' if without else 'With'} '{setting}', it passes."
        case e.EndsWithRepair(repair):
            return f"This failure ends once you {repair}."
        case e.NeedsEarlierRuns(count):
            return f"The same inputs pass on a newly loaded model, and fail after {plural(count, 'other run')}."
        case e.OutOfRange(node, tensor, size, dtype, limit):
            reaches = "may leave that range" if size is None else f"truly reaches {size:.6g}"
            return f"{f'At {node}, ' if node else ''}'{tensor}' {reaches}, and {dtype} ends at {limit:.6g}."
        case e.InfiniteConstant(node, constant, dtype):
            return f"At {node}, '{constant}' holds an infinity, which a value beyond {dtype} turns into."
        case e.Amplifies(node, before, after):
            return f"At {node}, a relative error of {before:.1g} grows to {after:.1g}."
        case e.RegionError(nodes, error, original, loses_slice):
            amount = f" by {percent(error)}" if error < _BEYOND_MEASURE else ""
            if original:
                other = "the same node" if original == nodes else original
                return f"On the same inputs, {nodes} differs{amount} from {other} in the original."
            lost = (
                "ruins a whole channel or row of its output"
                if loses_slice
                else f"changes that node's own output{amount}"
            )
            return f"Converting {nodes} {lost}."
        case e.Miswired(reads, should_read):
            return f"It reads '{reads}' where the original reads '{should_read}'."
        case e.OtherOpset(opset, original):
            return f"The model has opset {opset}, and its original {original}."
        case e.InTrainingMode(node):
            return f"Training mode is on in {node}, so it drops elements at random."
        case e.OneSize(dimension, size, node):
            return f"'{dimension}' is dynamic, but {node or 'the model'} takes only {dimension} = {size}."
        case e.NotFiniteEither(runtime):
            return f"{named(runtime)} gives NaN or Inf too, even in float64, and not for other inputs."
        case e.RejectsProfile(runtime, bound, builds):
            return f"{named(runtime)} cannot run it at the profile's {bound}.{' Without that end, it builds.' * builds}"
        case e.Producer(name):
            return f"The model names {name} as its producer."
        case e.SourceLine(node, source):
            return f"The source of {node}: {source}"
        case e.Line(source):
            return f"The line is {source}"
        case e.ShownBy(inputs):
            return f"The failure appears on {inputs}."
        case e.WriteInstead(what, of_sizes):
            return _INSTEAD[what, of_sizes]
        case e.MadeByRules(names):
            return f"The optimiser has rewritten it by {', '.join(names)}."
        case e.ChangedConstant(name, original, converted):
            return f"The constant '{name}' was {original:.6g}, and became {converted:.6g}."
        case e.IndexOutOfRange(name, place, value, node, axis, size):
            holds = f"{size:,} {'rows' if axis == 0 else f'entries on axis {axis}'}"
            element = f"{name}[{','.join(map(str, place))}]"
            return f"{element} is {value}, and {node} has {holds}, so {-size} to {size - 1} is allowed."
        case e.TakesOtherValues(names):
            return f"It runs with other values of {', '.join(map(repr, names))}."
        case e.Shapes(rejected, taken):
            return f"It rejects {_shapes(rejected)}{f', and takes {_shapes(taken)}' if taken else ''}."
        case e.LargestSize(dimension, size):
            return f"It runs with {dimension} = {size}, and not with {size + 1}."
        case e.FirstDivergence(node, message, last_right):
            return _divergence(node, message, last_right)


def _divergence(node: str, message: str, last_right: str) -> str:
    if node:
        before = f"Before it, '{last_right}' is still right." if last_right else "None is recorded before it."
        return f"The first recorded tensor to diverge is made by {node}: {message}. {before}"
    if last_right:
        return f"All recorded intermediates are right, so the divergence starts after them. The last is '{last_right}'."
    return "Add intermediates to the record, by the names of tensors or modules, to learn which diverges first."


def named(runtime: str, by_body: bool = False) -> str:
    backend = registry.backends().get(runtime.partition(":")[0])
    name = "onnx's reference evaluator" if runtime == "reference" else runtime
    name = backend.product if backend and backend.is_witness and "=" in runtime else name  # Its settings are ours.
    return f"{name} (with the standard's own definitions of the operators)" if by_body else name


def _shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
