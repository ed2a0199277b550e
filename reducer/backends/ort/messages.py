"""How to read ONNX Runtime's errors."""

from __future__ import annotations

import re

from reducer.backends.cuda_support.common import CudaMessages
from reducer.backends.tensorrt.messages import HARMLESS, TensorRTMessages
from reducer.base.failure import Failure, Kind, Stage
from reducer.subjects.messages import clip, without_colours

_CODE = re.compile(r"\[ONNXRuntimeError\] : (\d+) : (\w+)")
_REST = (
    r"[^\n]*(?:\n(?![\d-]+ [\d:.]+ |\[|Traceback|Falling back|[*`]{3}|[ \t]*(?:\n|$))[^\n]+)*"  # Of one entry of a log.
)
_LOGGED = re.compile(rf"\[E:onnxruntime[^\]]*\] {_REST}")
_WRAPPERS = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Failed to load model with error: "
    r"|\s+Stacktrace:[\s\S]*|(?: when)? using \[.*ExecutionProvider[\s\S]*"  # The last is Python's, on falling back.
)

# How an error begins in C++, C#, Java and JavaScript.
_IN_OTHER_LANGUAGES = re.compile(
    r"Ort::Exception'?:?\s*(?:what\(\):)?[ \t]*(?=\S)|OnnxRuntimeException: \[ErrorCode:\w+\] "
    r"|OrtException: Error code - \w+ - message: |ERROR_CODE: \d+, ERROR_MESSAGE: "
    r"|^\s*what\(\):\s*(?=Non-zero status code|Load model from|\S*onnxruntime)",
    re.MULTILINE,
)


def in_pythons_words(log: str) -> str:
    """Make each exception begin as Python's does, and drop the frames that follow it. Its code is not compared."""
    log = _IN_OTHER_LANGUAGES.sub("[ONNXRuntimeError] : 1 : FAIL : ", log)
    return re.sub(r"^(?:[ \t]+at \S+\(.*|Aborted\b.*)$", "", log, flags=re.MULTILINE)


class OrtMessages(CudaMessages):
    varying = r"(?<=with\ name:\ ).*?(?=\ and\ operator:) | (?:(?<=node\ \()|(?<=Node\ \()|(?<=arg\ \())[^()\n]*"
    boilerplate = r"""Non-zero\ status\ code\ returned\ while\ running\ \S+\ node\.\ Name:'.*?'\ Status\ Message:
        | Exception\ during\ initialization: | \[ONNXRuntimeError\]\ :\ \d+\ :\ \w+\ :
    """
    invented_names = r"_inlfunc_|_if_"
    entry_start = r"\d{4}-\d\d-\d\d [\d:.]+ \[[EFWIV]:onnxruntime|Traceback \(most|onnxruntime\.capi\."
    chatter = r"^.*\[[IV]:onnxruntime.*\n?"
    refusals = r"NOT_IMPLEMENTED|Could not find an implementation|ValidateOpsetForDomain|not a registered function"
    refused_node = r"""(?P<op>\w+)\(-?\d+\)\ (?:node\ with\ name\ '(?P<node>.*?)'|is\ not\ a\ registered)"""
    vague = r"is not a graph input"
    missing = r"Failed to construct locale with name:\s*(?P<locale>[\w.@-]+)"
    model_refusals = r"IR version|official support for domain|only \*guarantees\* support"

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        found = _CODE.search(message)
        code, number = (found[2], int(found[1])) if found else (exception, None)
        return Failure(Kind.ERROR, stage, code, number, clip(_WRAPPERS.sub("", message).strip()), log=log)

    def states_a_rule(self, failure: Failure) -> bool:
        """A kernel that is written for one rank, or for some values of an attribute, says so only by its assertion."""
        asserted = r"(NumDimensions\(\) == \d|OpKernelInfo ?&\).*) was false"
        return super().states_a_rule(failure) or bool(re.search(asserted, failure.message))

    def logged_failure(self, text: str) -> Failure | None:
        """From the user's log: the exception if it is there, and else the first error that was logged."""
        log = self.clean(text)
        found = re.search(rf"\[ONNXRuntimeError\] : \d+ : {_REST}", log) or re.search(
            rf"(?<=\] ){_REST}", "".join(_LOGGED.findall(log)[:1])
        )
        message = found[0] if found else ""
        return self.error(Stage.RUN if "while running" in message else Stage.BUILD, "", message, log) if found else None


class OrtTensorRTMessages(OrtMessages):
    """The provider's exception says only that a build failed. TensorRT's reason is in the log."""

    varying = f"{TensorRTMessages.varying}\n|{OrtMessages.varying}"
    boilerplate = f"{TensorRTMessages.boilerplate}\n|{OrtMessages.boilerplate}"
    invented_names = (
        f"{OrtMessages.invented_names}|{TensorRTMessages.invented_names}|TRTKernel|TensorrtExecutionProvider_"
    )
    refusals = f"{OrtMessages.refusals}|{TensorRTMessages.refusals}"
    misuse = TensorRTMessages.misuse
    vague = f"{OrtMessages.vague}|{TensorRTMessages.vague}"
    logged_line = TensorRTMessages.logged_line
    chatter = f"{TensorRTMessages.chatter}|{OrtMessages.chatter}"  # It may log through the driver's own builder.
    # After an internal error the provider may search without end for parts that TensorRT takes.
    final_log = rf"(?:ERROR\]|\[TRT\] \[E\]) (?!.*(?:{HARMLESS.pattern}))"
    final_log += r"(?:\d+: )?(?:\[\w+\.cpp::\w+::\d+\]|\w+::\w+:) Error Code \d+: Internal Error"
    _tensorrt = TensorRTMessages()

    def clean(self, log: str) -> str:
        log = without_colours(log)
        for word, letter in (("ERROR", "E"), ("BUG", "E"), ("WARNING", "W")):
            log = re.sub(
                rf"^.*tensorrt_execution_provider\S* \S*log\] \[[\d :-]+ {word}\] ",
                f"[TRT] [{letter}] ",
                log,
                flags=re.MULTILINE,
            )
        return super().clean(re.sub(r"^[\d-]+ [\d:.]+ (?=\[[EW]:onnxruntime)", "[!] ", log, flags=re.MULTILINE))

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        about_engine = not message or re.search(r"TensorRT EP|TRTKernel|std::bad_alloc|\[TRT\]", message)
        if about_engine and self._tensorrt.causes(log):
            return self._tensorrt.error(stage, exception, message, log)
        return super().error(stage, exception, message, log)

    def logged_failure(self, text: str) -> Failure | None:
        log = self.clean(text)
        return super().logged_failure(text) or (
            self.error(Stage.BUILD, "", "", log) if self._tensorrt.causes(log) else None
        )

    def hint(self, failure: Failure) -> str:
        return self._tensorrt.hint(failure)

    def may_be_cut_off(self, failure: Failure) -> bool:
        return self._tensorrt.may_be_cut_off(failure) and failure.code in failure.message

    def without_nested_names(self, message: str) -> str:
        return self._tensorrt.without_nested_names(message)


class QnnMessages(OrtMessages):
    invented_names = f"{OrtMessages.invented_names}|QNNExecutionProvider_|QNN_"
