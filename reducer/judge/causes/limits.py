"""`resources` and `unsupported`: the runtime reached a limit, or has one on purpose."""

from __future__ import annotations

from dataclasses import replace

import onnx.defs

from reducer.base.failure import Kind, Stage, StepName
from reducer.graph.scopes import all_nodes
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.evidence import Answer, PassesWith, Reason
from reducer.sandbox.reply import mentions_memory

_QUICK_BUILD_BYTES = 128 << 20


def resources(d: Diagnosis) -> Answer | None:
    failure, case, messages = d.failure, d.case, d.runtime.backend.messages
    if failure.kind is Kind.HANG:
        return d.answer(Reason.SLOW_OR_HANGS, what=f"{d.timeout:.0f}")
    if missing := messages.missing_thing(failure.message):
        return d.answer(Reason.MACHINE_LACKS, d.said, what=" ".join(missing))
    says_so = failure.stops_the_run and mentions_memory(f"{failure.code} {failure.message}")
    if d.is_repro or (case.size.bytes <= _QUICK_BUILD_BYTES and not d.runtime.backend.times_kernels):
        for key in list(case.options) if says_so else _limits(d):
            seen = d.observe(case.replace(options={k: v for k, v in case.options.items() if k != key}))
            if seen.passed:
                return d.answer(Reason.SETTING_STARVES, d.said, PassesWith(key, without=True), what=key)
    else:  # A build that succeeds may take minutes.
        for key in _limits(d):
            if says_so or key in failure.message + failure.log or messages.is_vague(failure.message):
                return d.answer(Reason.SETTING_MAY_STARVE, d.said, what=key)
    return d.answer(Reason.OUT_OF_MEMORY, d.said) if says_so else None


def _limits(d: Diagnosis) -> list[str]:
    """The settings that may have starved the builder."""
    in_builder = d.failure.kind is Kind.ERROR and d.failure.stage is Stage.BUILD
    settings = {key: d.runtime.setting(key) for key in d.case.options if in_builder}
    return [key for key, setting in settings.items() if setting and setting.limits_memory]


def unsupported(d: Diagnosis) -> Answer | None:
    failure, backend = d.failure, d.runtime.backend
    if not backend.messages.refuses_in_words(failure):
        return None
    if backend.messages.may_blame_model(failure) and _reference_objects(d):
        return None
    if "profile" in failure.message.lower():
        return d.answer(Reason.PROFILE_MAY_NOT_FIT, d.said)
    shares_kernels = any(each.name == d.runtime.name for each in d.runner.references)
    if shares_kernels and (run := d.runs_elsewhere) and run.runtime.name == d.runtime.name:
        return None  # It refuses only what its own optimiser made.
    custom = any(not onnx.defs.has(node.op_type, node.domain) for node in all_nodes(d.case.model()))
    keys = [key for key, setting in backend.settings.items() if setting.variable and not setting.per_case]
    return d.answer(Reason.REFUSES, d.said, what=f"{d.runtime.name}:{keys[0]}" if custom and keys else "")


def _reference_objects(d: Diagnosis) -> bool:
    """None runs the model, and the best of them not for want of a feature."""
    if d.runs_elsewhere or not d.elsewhere:
        return False
    failure, messages = d.elsewhere[0].failure, d.elsewhere[0].runtime.backend.messages
    return failure is not None and failure.kind is Kind.ERROR and not messages.refuses_in_words(failure)


def documented_loss(d: Diagnosis) -> Answer | None:
    """Wrong values that end with the setting which the vendor recommends for them."""
    subject = d.judge.subject
    if subject.tool and (runner := subject.executes_on) and (output := subject.output_of(d.case)):
        # The loss is that of what runs the tool's output. Its cure may be an optimiser, which a reference turns off.
        for change in runner.backend.accurate_options(output):
            if d.judge.against([runner.with_options(change)]).observe(d.case, d.options).passed:
                setting = ",".join(f"{key}={value}" for key, value in change.items())
                answer = d.answer(Reason.DOCUMENTED_LOSS, PassesWith(setting), what=setting, step=StepName.RUN)
                return replace(answer, who=runner.backend.product)
    for change in d.runtime.backend.accurate_options(d.case):
        if (
            not change.items() <= d.case.options.items()
            and d.observe(d.case.replace(options={**d.case.options, **change})).passed
        ):
            setting = ",".join(f"{key}={value}" for key, value in change.items())
            return d.answer(Reason.DOCUMENTED_LOSS, PassesWith(setting), what=setting)
    return None
