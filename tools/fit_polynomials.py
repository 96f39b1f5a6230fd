"""Fits the polynomials of the CPU maths functions: `python tools/fit_polynomials.py` rewrites coefficients.py.

Each of FITS is the Chebyshev interpolant of lowest degree whose error is under a quarter of a unit in the last place,
once weighted by the most that the polynomial contributes to its function's result.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
OUTPUT = Path(__file__).parent.parent / "perfboard/compiler/cpu/emit/coefficients.py"
HALF_LN2 = mp.log(2) / 2 * 1.01
QUARTER_PI_SQUARED = (mp.pi / 4 * 1.02) ** 2


def erfc_scaled(t):
    x = 1 / (t + mp.mpf(1) / 2)
    return mp.erfc(x) * mp.exp(x * x)


def of_root(function):
    return lambda z: function(mp.sqrt(z))


# name: (what it stands for, function, interval, weight)
FITS = {
    "EXP": ("(exp(r) - 1 - r) / r^2", lambda r: mp.hyp1f1(1, 3, r) / 2, (-HALF_LN2, HALF_LN2), 0.4),
    "LOG": (
        "(2 atanh(s) / s - 2) / s^2, in s^2",
        of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2),
        (0, 0.0295),
        0.015,
    ),
    "SIN": ("(sin(r) - r) / r^3, in r^2", of_root(lambda r: (mp.sin(r) - r) / r**3), (0, QUARTER_PI_SQUARED), 0.7),
    "COS": ("(cos(r) - 1) / r^2, in r^2", of_root(lambda r: (mp.cos(r) - 1) / r**2), (0, QUARTER_PI_SQUARED), 0.9),
    "ERF": ("erf(x) / x - 1, in x^2, below 1", of_root(lambda x: mp.erf(x) / x - 1), (0, 1), 1.2),
    "ERFC": ("erfc(x) exp(x^2), in 1/x - 1/2, from 1 to 6", erfc_scaled, (mp.mpf(1) / 6 - 0.5, 0.5), 0.45),
}


def fit(function, interval, tolerance):
    for terms in range(2, 60):
        coefficients, error = mp.chebyfit(function, interval, terms, error=True)
        if error < tolerance:
            return [float(c) for c in coefficients]
    raise ValueError(f"no polynomial comes within {tolerance}")


def fit_erfc_root(degree=8):
    """Fits the fourth root of erfc, with Lawson's reweighting to even out the error of its fourth power."""
    x = np.linspace(1, 4, 2000)
    root = np.array([float(mp.erfc(point)) for point in x]) ** 0.25
    slope, weights = 4 * root**3, np.ones_like(x)
    for _ in range(100):
        coefficients = np.polyfit(x - 1, root, degree, w=slope * np.sqrt(weights))
        weights *= abs(np.polyval(coefficients, x - 1) - root) * slope
        weights /= weights.mean()
    return [float(f"{c:.9g}") for c in coefficients]


def main():
    lines = [
        '"""Polynomial coefficients by bits of precision, highest power first. Written by tools/fit_polynomials.py."""'
    ]
    for name, (meaning, function, (low, high), weight) in FITS.items():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for bits, mantissa in [(32, 23), (64, 52)][name == "ERFC" :]:  # f32 has ERFC_ROOT instead
            coefficients = fit(function, [low or mp.mpf(10) ** -20, high], 2.0**-mantissa / 4 / weight)
            lines += [f"    {bits}: (", *(f"        {c!r}," for c in coefficients), "    ),"]
        lines.append("}")
    lines += ["", "# erfc(x)^(1/4), in x - 1, from 1 to 4", "ERFC_ROOT = {", "    32: ("]
    lines += [*(f"        {c!r}," for c in fit_erfc_root()), "    ),", "}"]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
