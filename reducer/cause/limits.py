"""`resources` and `unsupported`: the runtime reached a limit, or has one on purpose."""

from __future__ import annotations

import onnx.defs

from reducer.base.failure import Kind, Stage
from reducer.cause.inquiry import Answer, Inquiry
from reducer.graph.scopes import all_nodes
from reducer.oracle.evidence import CauseKind
from reducer.sandbox.reply import mentions_memory

_QUICK_BUILD_BYTES = 128 << 20


def resources(inquiry: Inquiry) -> Answer | None:
    failure, case, runtime = inquiry.failure, inquiry.case, inquiry.runtime
    if failure.kind is Kind.HANG:
        summary = "It is slow or it hangs. A run with a far longer --timeout would tell which."
        return Answer(CauseKind.UNKNOWN, summary, [f"There was no answer in {inquiry.timeout:.0f} s."])
    says_so = failure.stops_the_run and mentions_memory(f"{failure.code} {failure.message}")
    suspects = list(case.options) if says_so else _limits(inquiry)
    for key in suspects if _is_quick(inquiry) else ():
        freed = case.replace(options={k: v for k, v in case.options.items() if k != key})
        seen = inquiry.subject.observe(freed, inquiry.options)
        if not seen.failures and (seen.built_only or not seen.obstacle):
            summary = f"It runs out of memory only with the setting '{key}'. Raise that, or drop it."
            return Answer(CauseKind.RESOURCES, summary, [_said(inquiry), f"Without '{key}', it passes."])
    for key in () if _is_quick(inquiry) else _limits(inquiry):
        if says_so or key in failure.message + failure.log or runtime.backend.messages.is_vague(failure.message):
            summary = f"The setting '{key}' may leave it too little memory. A run without that would tell."
            return Answer(CauseKind.UNKNOWN, summary, [_said(inquiry)])
    summary = "It runs out of memory, which a wrongly computed size can cause too. A run with more would tell."
    return Answer(CauseKind.UNKNOWN, summary, [_said(inquiry)]) if says_so else None


def _limits(inquiry: Inquiry) -> list[str]:
    """The settings that may have starved the builder."""
    in_builder = inquiry.failure.kind is Kind.ERROR and inquiry.failure.stage is Stage.BUILD
    settings = {key: inquiry.runtime.setting(key) for key in inquiry.case.options if in_builder}
    return [key for key, setting in settings.items() if setting and setting.limits_memory]


def _is_quick(inquiry: Inquiry) -> bool:
    """Whether a build that succeeds is worth waiting for."""
    small = inquiry.case.size.bytes <= _QUICK_BUILD_BYTES and not inquiry.runtime.backend.times_kernels
    return inquiry.minimal or small


def _said(inquiry: Inquiry) -> str:
    failure, runtime = inquiry.failure, inquiry.runtime
    return f"{runtime.portable.label} says: {runtime.backend.messages.cause(failure.message) or failure.code}"


def _reference_objects(inquiry: Inquiry) -> bool:
    """None runs the model, and the best of them not for want of a feature."""
    if inquiry.runs_elsewhere or not inquiry.elsewhere:
        return False
    failure, messages = inquiry.elsewhere[0].failure, inquiry.elsewhere[0].runtime.backend.messages
    return failure is not None and failure.kind is Kind.ERROR and not messages.refuses_in_words(failure)


def unsupported(inquiry: Inquiry) -> Answer | None:
    failure, runtime = inquiry.failure, inquiry.runtime
    messages = runtime.backend.messages
    if not messages.refuses_in_words(failure):
        return None
    if messages.may_blame_model(failure) and _reference_objects(inquiry):
        return None
    said = _said(inquiry)
    if "profile" in failure.message.lower():
        return Answer(CauseKind.UNKNOWN, "The profile may not fit the model. A run with --shapes would tell.", [said])
    if (run := inquiry.runs_elsewhere) and run.runtime.name == runtime.name:
        return None  # It refuses only what its own optimiser made.
    summary = f"{runtime.backend.product} refuses this on purpose."
    custom = any(not onnx.defs.has(node.op_type, node.domain) for node in all_nodes(inquiry.case.model()))
    keys = [key for key, setting in runtime.backend.settings.items() if setting.variable and not setting.per_case]
    if custom and keys:
        summary += f" If a library of yours has the operator, name it with {runtime.name}:{keys[0]}=PATH."
    return Answer(CauseKind.UNSUPPORTED, summary, [said])
