"""The words of an error that go into an issue's title."""

import pytest

from reducer.backends.ort.messages import OrtMessages


@pytest.mark.parametrize(
    "wrapper",
    [
        "void ort::Call<T, typename std::enable_if<std::is_same<_Tp>::value, void>::type>::operator()(bool, Context*)"
        " const [with T = float; typename std::enable_if<_Tp>::type = void]",
        "ort::Normalizer::Locale::Locale(const std::string&)::<lambda()>",
        "virtual OrtValue* ort::Context::Output(int, const ort::Shape&) [ONNXRuntimeError] : 1 : FAIL :",
    ],
)
def test_a_functions_signature_is_left_out(wrapper):
    said = "shape.Size() == 2 (of x) was false."
    assert OrtMessages().cause(f"Exception during initialization: /src/core/kernel.cc:24 {wrapper} {said}") == said
