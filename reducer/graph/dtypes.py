"""ONNX's element types, by number. Workers use this too, so it imports nothing."""

INT8, STRING, FLOAT16, BFLOAT16 = 3, 8, 10, 16
NUMPY_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
}  # fmt: skip


def is_beyond_numpy(dtype: int) -> bool:
    """bf16, and the floats and integers of 8 bits or fewer that numpy lacks."""
    return dtype >= BFLOAT16
