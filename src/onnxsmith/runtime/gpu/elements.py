"""Triton functions of single elements, where its own do not give the standard's result."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def mul(a, b):
    return a * b


@triton.jit
def maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def sign(x):
    return tl.where(x > 0, 1, tl.where(x < 0, -1, x)) if x.dtype.is_floating() else _sign(x)


@triton.jit
def _sign(x):
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@triton.jit
def sigmoid(x):
    return 1 / (1 + libdevice.exp(-x))


@triton.jit
def float_mod(a, b):
    rest = libdevice.fmod(a, b)
    moved = tl.where((rest < 0) != (b < 0), rest + b, rest)
    return tl.where(rest == 0, libdevice.copysign(rest, b), moved)


# Angles in float32. NVIDIA's own functions keep the digits of a large one in local memory.


@triton.jit
def sin(x):
    return _sine(*_quadrant(x))


@triton.jit
def cos(x):
    quadrant, rest = _quadrant(x)
    return _sine(quadrant + 1, rest)


@triton.jit
def tan(x):
    quadrant, rest = _quadrant(x)
    return tl.div_rn(_sine(quadrant, rest), _sine(quadrant + 1, rest))


@triton.jit
def _quadrant(x):
    """The nearest number of right angles, modulo 4, and the angle that is left.

    As Payne and Hanek do it: of the bits of 2/pi, the earlier ones give whole turns and the later
    ones too little to matter, so 96 suffice. The product has 2 bits before its point and 62 after.
    """
    bits = x.to(tl.uint32, bitcast=True)
    mantissa = (bits & 0x7FFFFF | 0x800000).to(tl.uint64)
    first = tl.maximum((bits >> 23 & 255).to(tl.int32) - 120, 0)
    word, shift = first >> 5, (first & 31).to(tl.uint64)
    turns = (mantissa * _digits(word, shift) << 32) + mantissa * _digits(word + 1, shift)
    turns += mantissa * _digits(word + 2, shift) >> 32
    quadrant = ((turns + (1 << 61)) >> 62).to(tl.int32)
    rest = (turns << 2).to(tl.int64).to(tl.float32) * (1.5707963267948966 / 2**64)
    rest = tl.where(x < 0, -rest, rest) + x * 0  # NaN for an infinity.
    is_small = tl.abs(x) < 0.785
    return tl.where(is_small, 0, tl.where(x < 0, -quadrant, quadrant)), tl.where(is_small, x, rest)


@triton.jit
def _digits(word, shift):
    """32 bits of 2/pi, with 32 zeros put before them, from bit `32 * word + shift` on."""
    BITS: tl.constexpr = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB
    pair = tl.zeros_like(shift)
    for index in tl.static_range(7):
        known = tl.full([], BITS >> 32 * (6 - index) & 2**64 - 1, tl.uint64)
        pair = tl.where(word == index, known, pair)
    return pair << shift >> 32


@triton.jit
def _sine(quadrant, rest):
    """By Taylor's series, which is good to 2e-9 within an eighth of a turn."""
    square = rest * rest
    odd = -1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))
    even = 1 / 24 + square * (-1 / 720 + square * (1 / 40320 + square * (-1 / 3628800)))
    sine = tl.where(rest == 0, rest, rest + rest * square * odd)
    value = tl.where((quadrant & 1) == 0, sine, 1 + square * (-0.5 + square * even))
    return tl.where((quadrant & 2) == 0, value, -value)


# Integers. LLVM leaves undefined a division by 0, one of the least integer by -1, and a long shift.


@triton.jit
def _is_undefined(divisor):
    return (divisor == 0) | (divisor == -1) if divisor.dtype.is_int_signed() else divisor == 0


@triton.jit
def integer_div(a, b):
    undefined = _is_undefined(b)
    return tl.where(undefined, a * b, a // tl.where(undefined, 1, b))


@triton.jit
def integer_rem(a, b):
    return a % tl.where(_is_undefined(b), 1, b)


@triton.jit
def integer_mod(a, b):
    rest = integer_rem(a, b)
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@triton.jit
def integer_pow(base, exponent):
    base, exponent = tl.broadcast(base, exponent)
    vanishes = (exponent < 0) & (tl.abs(base) != 1)
    exponent = tl.where(exponent < 0, exponent & 1, exponent)
    result = base * 0 + 1
    for _ in range(base.dtype.primitive_bitwidth):
        result = tl.where((exponent & 1) != 0, result * base, result)
        base, exponent = base * base, exponent >> 1
    return tl.where(vanishes, 0, result)


@triton.jit
def integer_shl(a, count, BITS: tl.constexpr):
    fits = (count >= 0) & (count < BITS)
    return tl.where(fits, a << tl.where(fits, count, 0), 0)


@triton.jit
def integer_shr(a, count, BITS: tl.constexpr):
    fits = (count >= 0) & (count < BITS)
    shifted = a >> tl.where(fits, count, BITS - 1)
    return tl.where(fits, shifted, shifted >> 1)


@triton.jit
def truncate(x, TYPE: tl.constexpr):
    """To int32, int64 or uint64. A float that does not fit becomes the least signed integer."""
    LIMIT: tl.constexpr = 2.0 ** (TYPE.primitive_bitwidth - 1)
    fitted = tl.where(tl.abs(x) < LIMIT, x, -LIMIT)
    if TYPE.is_int_signed():
        return fitted.to(TYPE)
    else:  # noqa: RET505  Triton compiles what follows a return.
        large = (x >= LIMIT) & (x < 2 * LIMIT)
        return tl.where(large, tl.where(large, x, 0).to(TYPE), fitted.to(tl.int64).to(TYPE))


@triton.jit
def sort_key(x):
    """An integer that sorts as the float does, with both zeros equal and NaN last."""
    WIDE: tl.constexpr = x.dtype == tl.float64
    bits = tl.where(x == 0, 0, x.to(tl.int64 if WIDE else tl.int32, bitcast=True))
    key = tl.where(x != x, -1, tl.where(bits < 0, ~bits, bits | -(1 << (63 if WIDE else 31))))
    return key.to(tl.uint64 if WIDE else tl.uint32, bitcast=True)


@triton.jit
def checked(index, size, live, report):
    """The index from the front. A bad one gives 0, and goes to `report` with 1 + the size.

    A block reports once: an atomic for each element would take many registers. The index 0 is
    never bad, since the host has refused any index into nothing.
    """
    index = index.to(tl.int64)
    outside = (index < -size) | (index >= size)
    bad = tl.where(outside & live, index, 0).to(tl.uint64)
    if len(bad.shape) > 0:
        bad = tl.max(bad)
    tl.atomic_xchg(report, bad.to(tl.int64), bad != 0, sem="relaxed")
    tl.atomic_xchg(report + 1, tl.cast(size, tl.int64) + 1, bad != 0, sem="relaxed")
    return tl.where(outside, 0, tl.where(index < 0, index + size, index))


# Floats of 8 bits or fewer, which devices round differently or not at all. KIND is what a format
# has beside its numbers: "ieee", "finite" (NaN is the greatest magnitude), "unsigned zero" (NaN is
# minus zero), "no nan", or "power" for powers of two alone.


@triton.jit
def decode(
    code, EXPONENT: tl.constexpr, MANTISSA: tl.constexpr, BIAS: tl.constexpr, KIND: tl.constexpr
):
    SIGN: tl.constexpr = 1 << (EXPONENT + MANTISSA)
    NAN: tl.constexpr = 0x7FC00000
    code = code.to(tl.int32)
    size = code & (SIGN - 1)
    normal = (size << (23 - MANTISSA)) + ((127 - BIAS) << 23)
    if KIND == "power":
        bits = tl.where(code == 255, NAN, tl.where(code == 0, 1 << 22, normal))
    else:
        small = size.to(tl.float32) * 2.0 ** (1 - BIAS - MANTISSA)
        bits = tl.where((size >> MANTISSA) != 0, normal, small.to(tl.int32, bitcast=True))
    if KIND == "ieee":
        bits = tl.where(size >= SIGN - (1 << MANTISSA), normal | 0x7F800000, bits)
    if KIND == "finite":
        bits = tl.where(size == SIGN - 1, NAN, bits)
    if KIND == "unsigned zero":
        bits = tl.where(code == SIGN, NAN, bits)
    return (bits | ((code & SIGN) << (31 - EXPONENT - MANTISSA))).to(tl.float32, bitcast=True)


@triton.jit
def encode(
    x, EXPONENT: tl.constexpr, MANTISSA: tl.constexpr, BIAS: tl.constexpr, KIND: tl.constexpr
):
    SIGN: tl.constexpr = 1 << (EXPONENT + MANTISSA)
    DROPPED: tl.constexpr = 23 - MANTISSA
    bits = x.to(tl.int32, bitcast=True)
    negative, bits = tl.where(bits < 0, SIGN, 0), tl.minimum(bits & 0x7FFFFFFF, 0x7F800000)
    if KIND == "power":
        code = tl.where(bits < 0x600000, 0, (bits + (1 << 22)) >> 23)
        code = tl.where(x > 0, code, 255)
    else:
        is_small = bits < (128 - BIAS) << 23
        steps = libdevice.rint(tl.where(is_small, tl.abs(x), 0) * 2.0 ** (BIAS + MANTISSA - 1))
        half = (1 << (DROPPED - 1)) - 1 + ((bits >> DROPPED) & 1)  # Ties go to the even code.
        size = tl.where(
            is_small, steps.to(tl.int32), (bits - ((127 - BIAS) << 23) + half) >> DROPPED
        )
        MOST: tl.constexpr = SIGN - (1 << MANTISSA if KIND == "ieee" else 1)
        code = negative | tl.minimum(size, MOST)
        if KIND == "ieee":
            code = tl.where(x != x, code | (1 << (MANTISSA - 1)), code)
        if KIND == "unsigned zero":
            code = tl.where(size >= SIGN, SIGN, tl.where(size == 0, 0, code))
        if KIND == "no nan":
            code = tl.where(x != x, negative ^ SIGN, code)
    return code.to(tl.uint8)
