"""Maps Resident's dtypes to those of DLPack and the frameworks."""

from typing import NamedTuple


class Dtype(NamedTuple):
    dlpack_code: int
    bits: int
    typestr: str  # The array interfaces' type string. Its kind is "V" if numpy has no such type.
    ml_dtypes_name: str | None = None


BYTES = Dtype(1, 8, "|u1")

# Frameworks disagree on these types, so they are exported as bytes, like GGUF's quantised types.
SUB_BYTE = ("F4", "F6_E2M3", "F6_E3M2")

DTYPES = {
    "BOOL": Dtype(6, 8, "|b1"),
    "U8": BYTES,
    "I8": Dtype(0, 8, "|i1"),
    **{f"U{bits}": Dtype(1, bits, f"<u{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": Dtype(0, bits, f"<i{bits // 8}") for bits in (16, 32, 64)},
    **{f"F{bits}": Dtype(2, bits, f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"C{bits}": Dtype(5, bits, f"<c{bits // 8}") for bits in (64, 128)},
    "BF16": Dtype(4, 16, "|V2", "bfloat16"),
    "F8_E4M3": Dtype(10, 8, "|V1", "float8_e4m3fn"),
    "F8_E4M3FNUZ": Dtype(11, 8, "|V1", "float8_e4m3fnuz"),
    "F8_E5M2": Dtype(12, 8, "|V1", "float8_e5m2"),
    "F8_E5M2FNUZ": Dtype(13, 8, "|V1", "float8_e5m2fnuz"),
    "F8_E8M0": Dtype(14, 8, "|V1", "float8_e8m0fnu"),
}


def _common_name(dtype: Dtype) -> str:
    kind = {"b": "bool", "u": "uint", "i": "int", "f": "float", "c": "complex"}.get(
        dtype.typestr[1]
    )
    return dtype.ml_dtypes_name or ("bool" if kind == "bool" else f"{kind}{dtype.bits}")


# Maps the dtype names that numpy, torch, CuPy and JAX have in common to Resident's.
BY_COMMON_NAME = {_common_name(dtype): name for name, dtype in DTYPES.items()}
