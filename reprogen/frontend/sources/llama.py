"""The built-in model: a Llama decoder layer without weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import relax, te, tirx

F16, F32 = "float16", "float32"
GROUP = 32  # weights that share a scale, eight to a uint32


@dataclass(frozen=True)
class Config:
    hidden: int
    heads: int
    intermediate: int
    vocabulary: int = 32000
    quantised: bool = False


LLAMA_7B = Config(hidden=4096, heads=32, intermediate=11008)


def decoder_layer(config: Config) -> list[Any]:
    """A module each for prefill and decode, so that both can have a kernel called matmul.

    prefill takes n tokens. decode takes one, and a cache that holds n.
    """
    return [_Layer(config, name).build() for name in ("decode", "prefill")]


def embedding_and_head(config: Config) -> list[Any]:
    """What a whole model has besides its layers."""
    return [_Layer(config, name).build_ends() for name in ("decode", "prefill")]


class _Layer:
    def __init__(self, config: Config, name: str) -> None:
        self.config, self.name = config, name
        self.builder = relax.BlockBuilder()
        self.params: list[Any] = []

    def param(self, name: str, *shape: Any, dtype: str = F16) -> Any:
        tensor_type = getattr(relax, "TensorStructInfo", relax.TensorType)
        self.params.append(relax.Var(name, tensor_type(shape, dtype)))
        return self.params[-1]

    def weight(self, name: str, rows: int, columns: int) -> list[Any]:
        if not self.config.quantised:
            return [self.param(name, rows, columns)]
        packed = self.param(f"{name}_packed", rows, columns // 8, dtype="uint32")
        return [packed, self.param(f"{name}_scale", rows, columns // GROUP)]

    def call(self, name: str, kernel: Callable[..., Any], *args: Any) -> Any:
        return self.builder.emit_te(kernel, *args, primfunc_name_hint=name)

    def build(self) -> Any:
        hidden, heads, wide = (
            self.config.hidden,
            self.config.heads,
            self.config.intermediate,
        )
        n = tirx.Var("n", "int64")
        tokens = n if self.name == "prefill" else 1
        x = self.param("x", 1, tokens, hidden)
        positions = self.param("positions", tokens, dtype="int32")
        cache = [
            self.param(f"{kind}_cache", heads, n, hidden // heads)
            for kind in "kv"
            if self.name == "decode"
        ]
        gains = [self.param(f"gain{i}", hidden) for i in (1, 2)]
        qkv_weight, out_weight = self.weight("w_qkv", 3 * hidden, hidden), self.weight(
            "w_out", hidden, hidden
        )
        up_weight, down_weight = self.weight(
            "w_gate_up", 2 * wide, hidden
        ), self.weight("w_down", hidden, wide)
        call = self.call
        with self.builder.function(self.name, self.params):
            qkv = call(
                "matmul", _linear, call("rms_norm", _rms_norm, x, gains[0]), *qkv_weight
            )
            split = call(
                "split_rotary", lambda t, p: _split_rotary(t, p, heads), qkv, positions
            )
            q, k, v = (
                self.builder.emit(relax.TupleGetItem(split, i)) for i in range(3)
            )
            keys, values = cache or (k, v)
            scores = call(
                "attention_scores",
                lambda a, b: _scores(a, b, causal=not cache),
                q,
                keys,
            )
            mixed = call(
                "attention_values", _values, call("softmax", _softmax, scores), values
            )
            merged = call("merge_heads", _merge_heads, mixed)
            x = call("matmul_out_add", _linear_add, x, merged, *out_weight)
            up = call(
                "matmul_gate_up",
                _linear,
                call("rms_norm", _rms_norm, x, gains[1]),
                *up_weight,
            )
            x = call(
                "matmul_down_add",
                _linear_add,
                x,
                call("silu_multiply", _silu_multiply, up),
                *down_weight,
            )
            self.builder.emit_func_output([x, k, v])
        return self.builder.get()

    def build_ends(self) -> Any:
        hidden, vocabulary = self.config.hidden, self.config.vocabulary
        ids = self.param(
            "ids",
            tirx.Var("n", "int64") if self.name == "prefill" else 1,
            dtype="int32",
        )
        table, last = self.param("embeddings", vocabulary, hidden), self.param(
            "last", 1, 1, hidden
        )
        head = self.weight("w_head", vocabulary, hidden)
        with self.builder.function(self.name, self.params):
            embedded = self.call("take", _take, table, ids)
            self.builder.emit_func_output(
                [embedded, self.call("matmul_head", _linear, last, *head)]
            )
        return self.builder.get()


def _take(table: Any, ids: Any) -> Any:
    return te.compute(
        _sizes(1, ids.shape[0], table.shape[1]),
        lambda b, i, j: table[ids[i], j],
        "rows",
    )


def _half(value: float) -> Any:
    return tirx.const(value, F16)


def _linear(x: Any, weight: Any, scale: Any = None) -> Any:
    if scale is not None:
        packed = weight

        def dequantise(i: Any, j: Any) -> Any:
            shift = (j % 8).astype("uint32") * tirx.const(4, "uint32")
            nibble = (packed[i, j // 8] >> shift) & tirx.const(15, "uint32")
            return (nibble.astype(F16) - _half(7)) * scale[i, j // GROUP]

        weight = te.compute((packed.shape[0], x.shape[2]), dequantise, "dequantise")
    k = te.reduce_axis((0, x.shape[2]), "k")
    shape = (*x.shape[:2], weight.shape[0])
    return te.compute(
        shape, lambda b, i, j: te.sum(x[b, i, k] * weight[j, k], k), "matmul"
    )


def _linear_add(residual: Any, *operands: Any) -> Any:
    product = _linear(*operands)
    return te.compute(
        product.shape, lambda b, i, j: product[b, i, j] + residual[b, i, j], "add"
    )


def _rms_norm(x: Any, gain: Any) -> Any:
    k = te.reduce_axis((0, x.shape[2]), "k")
    squares = te.compute(
        x.shape[:2],
        lambda b, i: te.sum(x[b, i, k].astype(F32) * x[b, i, k].astype(F32), k),
        "squares",
    )

    def normalise(b: Any, i: Any, j: Any) -> Any:
        factor = tirx.rsqrt(squares[b, i] / float(int(x.shape[2])) + 1e-5)
        return (x[b, i, j].astype(F32) * factor * gain[j].astype(F32)).astype(F16)

    return te.compute(x.shape, normalise, "rms_norm")


def _split_rotary(qkv: Any, positions: Any, heads: int) -> list[Any]:
    width = int(qkv.shape[2]) // 3 // heads
    half = width // 2

    def part(index: int, name: str) -> Any:
        def element(h: Any, i: Any, d: Any) -> Any:
            start = (index * heads + h) * width
            if name == "v":
                return qkv[0, i, start + d]
            rate = tirx.power(
                tirx.const(1e4, F32), (d % half).astype(F32) / float(half)
            )
            angle = positions[i].astype(F32) / rate
            other = qkv[0, i, start + (d + half) % width].astype(F32)
            turned = tirx.Select(d < half, -other, other) * tirx.sin(angle)
            return (qkv[0, i, start + d].astype(F32) * tirx.cos(angle) + turned).astype(
                F16
            )

        return te.compute(_sizes(heads, qkv.shape[1], width), element, name)

    return [part(index, name) for index, name in enumerate("qkv")]


def _scores(q: Any, keys: Any, causal: bool) -> Any:
    k = te.reduce_axis((0, q.shape[2]), "k")
    shape = (q.shape[0], q.shape[1], keys.shape[1])
    dots = te.compute(
        shape, lambda h, i, j: te.sum(q[h, i, k] * keys[h, j, k], k), "dots"
    )

    def score(h: Any, i: Any, j: Any) -> Any:
        scaled = dots[h, i, j] * _half(int(q.shape[2]) ** -0.5)
        return tirx.Select(j <= i, scaled, _half(-65504)) if causal else scaled

    return te.compute(shape, score, "scores")


def _softmax(x: Any) -> Any:
    j, k = (te.reduce_axis((0, x.shape[2]), "k") for _ in range(2))
    top = te.compute(x.shape[:2], lambda h, i: te.max(x[h, i, j].astype(F32), j), "top")
    exps = te.compute(
        x.shape, lambda h, i, c: te.exp(x[h, i, c].astype(F32) - top[h, i]), "exps"
    )
    total = te.compute(x.shape[:2], lambda h, i: te.sum(exps[h, i, k], k), "total")
    return te.compute(
        x.shape, lambda h, i, c: (exps[h, i, c] / total[h, i]).astype(F16), "softmax"
    )


def _values(weights: Any, values: Any) -> Any:
    k = te.reduce_axis((0, values.shape[1]), "k")
    shape = (*weights.shape[:2], values.shape[2])
    return te.compute(
        shape, lambda h, i, d: te.sum(weights[h, i, k] * values[h, k, d], k), "mixed"
    )


def _merge_heads(x: Any) -> Any:
    width = x.shape[2]
    shape = _sizes(1, x.shape[1], x.shape[0] * width)
    return te.compute(shape, lambda b, i, j: x[j // width, i, j % width], "merged")


def _silu_multiply(x: Any) -> Any:
    wide = x.shape[2] // 2
    shape = (*x.shape[:2], wide)
    return te.compute(
        shape,
        lambda b, i, j: x[b, i, j] * te.sigmoid(x[b, i, j]) * x[b, i, j + wide],
        "gated",
    )


def _sizes(*sizes: Any) -> list[Any]:
    return [
        tirx.IntImm("int64", size) if isinstance(size, int) else size for size in sizes
    ]
