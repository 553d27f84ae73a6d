"""TIR's operations on intervals. The result of one that isn't listed here is unknown."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..ir.dtypes import bits_of, float_type, is_float, is_positive_only, type_range
from ..ir.expr import COMPARISONS, DIVISIONS, ROUNDERS
from . import functions
from .observations import Observations, Place, StrainKind
from .values import INF, MASK, Value, join, times

# Of a result's size. A round that needed more could not tell a wrong constant from rounding.
_MOST_ALLOWANCE = 0.01
_MOST_SHIFT_ERROR = 1  # which an exp takes without overflow
_LARGEST_EPSILON = 1e-2  # those of norms are 1e-12 to 1e-3
_LARGEST_NORMALISED = 128  # the root of a long row
_SLACK = 1.01  # a type's largest value, typed with few digits, is no overflow
_SMALL = 1 / 16  # below it, an absolute error has cost four bits


@dataclass(frozen=True)
class Operation:
    """The operation at one place. What it notices goes into `found`."""

    found: Observations
    place: Place

    def apply(self, values: list[Value]) -> Value:
        return self.fitted(self._apply(values))

    def _apply(self, values: list[Value]) -> Value:
        op, dtype, out = self.place.expr.op, self.place.expr.dtype, join(values)
        if op in ("+", "-", "*"):
            return self._plain(op, *values)
        if op == "cast":
            return self._cast(dtype, *values)
        if op == "reinterpret":
            return self._reinterpret(dtype, *values)
        if op in DIVISIONS:
            return self._division(op, *values)
        if op == "not" or (op in ("&", "|") and dtype == "bool"):
            return _truth(op, values)
        if op in ("<<", ">>", "&", "|", "^", "bitwise_not"):
            return self._bits(op, values)
        if op in COMPARISONS:
            return self._compare(op, *values)
        if op in ("isnan", "isinf"):
            self.found.stepped |= out.sources
            return Value(0, 1, sources=out.sources, dtype="bool")
        if op == "select":
            test, yes, no = values
            if test.low == test.high:
                return yes if test.low else no
            return join([yes, no])
        if op in ("min", "max"):
            return self._clamp(op, *values)
        if op == "negative":
            return out.spanning(-out.low, -out.high)
        if op == "fabs":
            self.found.stepped |= out.sources
            return out.spanning(max(out.low, -out.high, 0), out.size)
        if op in ROUNDERS:
            self._round(out)
            return out.spanning(out.low - 1, out.high + 1)
        if op in (*functions.MONOTONE, *functions.PERIODIC, "pow", "cosh"):
            return self._library(op, values)
        self.found.unknown |= out.sources
        if is_float(dtype):
            out = out._replace(is_float=True, exact=False, dtype=dtype)
            return _rounded(out).spanning(-INF, INF)
        out = out._replace(is_float=False, exact=True, dtype=out.dtype and dtype)
        return out.spanning(*type_range(out.dtype))

    def fitted(self, value: Value) -> Value:
        """An integer that leaves its type may wrap to anywhere in it."""
        least, most = type_range(value.dtype)
        if limits := float_type(value.dtype):
            if value.size > most * _SLACK and value.depth:
                self.found.strain(StrainKind.OVERFLOW, self.place, value)
            if 0 < value.size < limits.least_normal * _SMALL:
                self.found.strain(StrainKind.UNDERFLOW, self.place, value)
        elif value.low < least or value.high > most:
            self.found.strain(StrainKind.OVERFLOW, self.place, value)
            return value.spanning(least, most)
        return value

    def stored(self, value: Value, dtype: str) -> Value:
        if is_float(dtype) and type_range(dtype)[1] * _SLACK < value.size:
            if value.depth:  # else it is an infinite constant, or an input's own
                self.found.hazard(StrainKind.OVERFLOW, self.place, value)
        return self.fitted(value._replace(is_float=is_float(dtype), dtype=dtype))

    def _cast(self, dtype: str, value: Value) -> Value:
        if is_positive_only(dtype) and value.low <= 0:  # undefined: targets disagree
            self.found.hazard(StrainKind.INVALID, self.place, value)
        if is_float(dtype):
            out = value._replace(depth=value.depth + 1, dtype=dtype)
            if value.is_float and out.roundoff > value.roundoff:
                out = out._replace(narrowed_to=dtype)
            return self.stored(out._replace(error=out.error + out.roundoff), dtype)
        out = value._replace(is_float=False, depth=0, dtype=dtype, error=0, exact=True)
        if not value.is_float:  # a narrower integer wraps, as it is meant to
            least, most = type_range(dtype)
            if least <= out.low and out.high <= most:
                return out
            self.found.stepped |= out.sources
            return out.spanning(least, most)
        self._round(value)
        if dtype.startswith("uint") and value.low <= -1:  # undefined: targets disagree
            self.found.hazard(StrainKind.INVALID, self.place, value)
        ends = (math.trunc(e) if math.isfinite(e) else e for e in (out.low, out.high))
        return out.spanning(*ends)

    def _reinterpret(self, dtype: str, value: Value) -> Value:
        if is_float(dtype):  # its bits may be those of a NaN
            self.found.unknown |= value.sources
            return Value(
                -INF, INF, True, value.sources, depth=1, exact=False, dtype=dtype
            )
        self.found.step(value)
        return Value(*type_range(dtype), sources=value.sources, dtype=dtype)

    def _plain(self, op: str, a: Value, b: Value) -> Value:
        out = _rounded(join([a, b]))
        if not out.is_float:
            self.found.stepped |= out.sources
        if op == "*":
            out = out._replace(error=a.error + b.error + out.roundoff)
            ends = (times(x, y) for x in (a.low, a.high) for y in (b.low, b.high))
            return out.spanning(*ends)
        if op == "+":
            self._note_epsilon(a, b)
            return out.spanning(a.low + b.low, a.high + b.high)
        if a.sources & b.sources and not out.summed:
            self.found.residuals.update(filter(None, (a.narrowed_to, b.narrowed_to)))
        if b.summed and not a.summed:
            self.found.centred |= a.sources & b.sources
        return out.spanning(a.low - b.high, a.high - b.low)

    def square(self, value: Value) -> Value:
        return self.fitted(_power(self._plain("*", value, value), value, 2))

    def less_maximum(self, row: Value, maximum: Value) -> Value:
        """A fused multiply-add leaves the maximum's rounding error in place of 0."""
        if times(row.size, row.error) > _MOST_SHIFT_ERROR:
            self.found.strain(StrainKind.IMPRECISE, self.place, row)
        below = self.fitted(self._plain("+", row, maximum)).spanning(
            row.low - maximum.high, 0
        )
        return self.fitted(below)._replace(reaches_high=True)

    def normalised(self, a: Value, b: Value) -> Value:
        out = self._apply([a, b])
        ends = (
            max(-_LARGEST_NORMALISED, min(e, _LARGEST_NORMALISED))
            for e in (out.low, out.high)
        )
        return self.fitted(out.spanning(*ends))

    def _note_epsilon(self, a: Value, b: Value) -> None:
        small, other = (a, b) if a.is_constant else (b, a)
        if small.is_constant and 0 < small.low <= _LARGEST_EPSILON and other.sources:
            self.found.epsilons[self.place] = small.low, other

    def _division(self, op: str, a: Value, b: Value) -> Value:
        out = _rounded(join([a, b]))
        out = out._replace(
            exact=not out.is_float or (a.exact and b.power_of_two),
            error=a.error + b.error + 4 * out.roundoff,
        )
        self.found.divisors |= b.sources
        if not out.is_float:
            self.found.stepped |= out.sources
        if b.low <= 0 <= b.high:
            self.found.hazard(StrainKind.INVALID, self.place, b)
            return out.spanning(-INF, INF)
        ends = [
            _quotient(op, x, y, out) for x in (a.low, a.high) for y in (b.low, b.high)
        ]
        quotient = self.fitted(out.spanning(*ends))
        if out.is_float and op != "/":
            self._round(quotient)
        if op in ("/", "//", "truncdiv"):
            return quotient
        if b.low == b.high and quotient.low == quotient.high and not out.is_float:
            return out.spanning(
                *(end - quotient.low * b.low for end in (a.low, a.high))
            )
        top = b.size - (not out.is_float)
        if op == "fmod":  # it has the sign of the dividend
            return out.spanning(max(-top, min(a.low, 0)), min(top, max(a.high, 0)))
        if b.low < 0:
            return out.spanning(-top, 0)
        return out.spanning(0, min(top, a.high) if a.low >= 0 else top)

    def _bits(self, op: str, values: list[Value]) -> Value:
        a, b, out = values[0], values[-1], join(values)
        least, most = type_range(out.dtype)
        self.found.stepped |= out.sources
        if op in (">>", "&"):
            self.found.packed |= a.sources
        if op in ("<<", ">>"):
            width = bits_of(out.dtype or "int64")
            if not 0 <= b.low <= b.high < width:
                self.found.hazard(StrainKind.INVALID, self.place, b)
                return out.spanning(least, most)
            factors = [2 ** int(end) for end in (b.low, b.high)]
            if op == ">>":
                ends = [
                    _quotient("//", x, f, out) for x in (a.low, a.high) for f in factors
                ]
                return out.spanning(*ends)
            out = out.spanning(*(x * f for x in (a.low, a.high) for f in factors))
            loses_bits = least == 0 and out.high > most  # as an unsigned type may
            return out.spanning(least, most) if loses_bits else out
        if op == "&" and (tops := [v.high for v in values if v.low >= 0]):
            return out.spanning(0, min(tops))
        if op != "bitwise_not" and out.low >= 0 and out.high < INF:
            return out.spanning(0, 2 ** int(out.high).bit_length() - 1)
        return out.spanning(least, most)

    def _compare(self, op: str, a: Value, b: Value) -> Value:
        self.found.step(a)
        self.found.step(b)
        answer = Value(0, 1, sources=a.sources | b.sources, dtype="bool")
        if op in ("==", "!="):
            equal = a.low == a.high == b.low == b.high
            apart = a.high < b.low or b.high < a.low
            if a.is_float or not (equal or apart):
                return answer
            return answer.spanning(int(equal == (op == "==")))
        if op in (">", "<="):
            a, b = b, a
        if a.high < b.low or a.low >= b.high:
            return answer.spanning(int((a.high < b.low) == (op in ("<", ">"))))
        return answer

    def _clamp(self, op: str, a: Value, b: Value) -> Value:
        out, pick = join([a, b]), min if op == "min" else max
        self.found.stepped |= out.sources
        for bound, other in ((a, b), (b, a)):
            if bound.size < other.size and 0 < bound.size < MASK and not bound.summed:
                self._through_a_curve(other, other.size * other.error / bound.size)
        if a.is_constant or b.is_constant:
            self.found.curved |= out.sources
        if op == "max":
            self._note_epsilon(a, b)
        if all(each.exact or each.is_whole_constant for each in (a, b)):
            out = out._replace(exact=True)
        return out.spanning(pick(a.low, b.low), pick(a.high, b.high))

    def _round(self, value: Value) -> None:
        self.found.step(value)
        if value.depth and times(value.size, value.error) > _MOST_ALLOWANCE / 4:
            self.found.strain(StrainKind.FLIPS, self.place, value)

    def _through_a_curve(self, value: Value, error: float) -> None:
        """A sum's terms may cancel, so its error doesn't shrink with the sum itself."""
        if value.summed and math.isfinite(error):
            self.found.sum_allowance = max(self.found.sum_allowance, error)
            if error > _MOST_ALLOWANCE:
                self.found.strain(StrainKind.IMPRECISE, self.place, value)

    def _library(self, op: str, values: list[Value]) -> Value:
        x, out = values[0], _rounded(join(values))
        own = functions.fast_math_error(op, values)
        out = out._replace(exact=False, error=out.error + own)
        self.found.curved |= out.sources
        if op in functions.STEEP_NEAR_ZERO:
            self._through_a_curve(x, times(x.size, x.error))
        if op in functions.PERIODIC:
            return self._periodic(op, x, out, own)
        if op == "pow":
            return self._pow(x, values[1], out)
        if op == "cosh":
            return out.spanning(1, functions.without_overflow(math.cosh, x.size))
        return self._monotone(op, x, out)

    def _allow(self, error: float) -> None:
        self.found.function_allowance = max(self.found.function_allowance, error)

    def _periodic(self, op: str, angle: Value, out: Value, own: float) -> Value:
        self.found.angles |= angle.sources
        error = own + times(angle.size, angle.error)
        if error < INF:
            self._allow(error)
        # Fast math's error is absolute, so it swamps the sine of a small angle too.
        near_pole = op == "tan" and angle.size > 1.5
        if error > _MOST_ALLOWANCE or angle.size < _SMALL or near_pole:
            self.found.strain(StrainKind.IMPRECISE, self.place, angle)
        top = 1 if op != "tan" else INF if near_pole else math.tan(angle.size)
        return out._replace(error=error).spanning(-top, top)

    def _monotone(self, op: str, x: Value, out: Value) -> Value:
        function = functions.MONOTONE[op]
        ends = [function.at(x.low), function.at(x.high)]
        if x.low < function.least or x.high > function.most:
            self.found.hazard(StrainKind.INVALID, self.place, x)
        if op in functions.LOGARITHMS and max(map(abs, ends)) < _SMALL:
            # Its error near 1 is absolute.
            self.found.strain(StrainKind.IMPRECISE, self.place, x)
        if op in functions.BUILT_FROM_EXP_OR_LOG and 0 < x.size < 1:
            self._allow(error := 4 * out.roundoff / x.size)
            if error > _MOST_ALLOWANCE:
                self.found.strain(StrainKind.IMPRECISE, self.place, x)
        if op == "rsqrt":
            out = out._replace(is_inverse_norm=x.summed)
        if op in functions.EXPONENTIALS:
            out = out._replace(reaches_high=x.reaches_high)
            if ends[1] > type_range("float16")[1] and x.sources:
                self.found.hazards.append(x.sources)  # too steep for the usual rounds
        return out.spanning(*ends)

    def _pow(self, base: Value, exponent: Value, out: Value) -> Value:
        if exponent.low == exponent.high and exponent.low in range(1, 64):
            return _power(out, base, int(exponent.low))
        if base.low <= 0:
            self.found.hazard(StrainKind.INVALID, self.place, base)
            return out.spanning(-INF, INF)
        logs = [
            times(math.log(b), e)
            for b in (base.low, base.high)
            for e in (exponent.low, exponent.high)
        ]
        out = out._replace(error=out.error + times(max(map(abs, logs)), exponent.error))
        return out.spanning(*(functions.without_overflow(math.exp, e) for e in logs))


def _rounded(value: Value) -> Value:
    if not value.is_float:
        return value
    return value._replace(depth=value.depth + 1, error=value.error + value.roundoff)


def _quotient(op: str, a: float, b: float, like: Value) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        below_zero = op in ("//", "%") and math.isfinite(a) and a * b < 0
        return -1 if below_zero else a / b
    if op in ("//", "%"):
        return a // b
    if like.is_float:
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _truth(op: str, operands: list[Value]) -> Value:
    surely = [value.low > 0 for value in operands]
    maybe = [value.size > 0 for value in operands]
    if op == "not":
        ends = not maybe[0], not surely[0]
    else:
        combine = all if op == "&" else any
        ends = combine(surely), combine(maybe)
    return Value(
        int(ends[0]), int(ends[1]), sources=join(operands).sources, dtype="bool"
    )


def _power(out: Value, base: Value, exponent: int) -> Value:
    ends = [base.low, base.high]
    if exponent % 2 == 0:
        ends = [max(base.low, -base.high, 0), base.size]
    return out.spanning(
        *(functions.without_overflow(lambda x: x**exponent, end) for end in ends)
    )
