"""The table of powers of ten that `gpu/floats.cu` multiplies by."""

from fractions import Fraction

_POWERS = range(-350, 311)
_WORD = 2**64


def powers_of_ten() -> list[int]:
    """Three words a power: a truncated 128-bit fraction in [1/2, 1), and its binary exponent."""
    words = []
    for power in _POWERS:
        exponent = (10**power).bit_length() if power >= 0 else 1 - (10**-power).bit_length()
        fraction = int(Fraction(10) ** power * Fraction(2) ** (128 - exponent))
        words += [*divmod(fraction, _WORD), exponent % _WORD]
    return words
