"""The emulator on CUDA source that is written here, with no TVM in between."""

import ctypes
import struct
import sys
from dataclasses import dataclass

import cloudpickle
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reprogen.emulator import process
from reprogen.emulator.driver import Budget, Heard
from reprogen.emulator.images import LoadedImage, source_behind, with_source

cloudpickle.register_pickle_by_value(sys.modules[__name__])
X = np.arange(1, 257, dtype="float32")


@dataclass
class Run:
    y: np.ndarray
    heard: Heard
    final: np.ndarray

    @property
    def found(self):
        return [(str(h.kind), h.buffer, h.line) for h in self.heard.hazards]


def _launch(source, arrays, blocks, threads, shared, budget):
    """An array of zeros is left unwritten, as an output is."""
    driver = process.driver
    native, size = driver.native, ctypes.c_size_t
    pointers = [ctypes.c_void_p() for _ in arrays]
    for pointer, array in zip(pointers, arrays, strict=True):
        native.cudaMalloc(ctypes.byref(pointer), size(array.nbytes))
        if array.any():
            native.cudaMemcpyAsync(pointer, array.ctypes, size(array.nbytes), 1, None)
    image, function = with_source(b"//", LoadedImage(source, 86)), ctypes.c_void_p()
    config = struct.pack("7I4xQQI4x", blocks, 1, 1, threads, 1, 1, shared, 0, 0, 0)
    arguments = (ctypes.c_void_p * len(arrays))(*map(ctypes.addressof, pointers))
    with driver.within(budget):
        if not native.cuModuleGetFunction(ctypes.byref(function), image, b"k"):
            if shared > 48 << 10:  # as TVM does. 8 is the most dynamic shared memory
                native.cuFuncSetAttribute(function, 8, shared)
            native.cuLaunchKernelEx(config, function, arguments, None)
        final = driver.final_bytes(pointers[-1].value, arrays[-1].nbytes)
    y = np.frombuffer(
        ctypes.string_at(pointers[-1], arrays[-1].nbytes), arrays[-1].dtype
    )
    return y, driver.heard, final[:: y.itemsize]


@pytest.fixture(scope="module")
def cuda(emulator):
    """Line 1 of the source is the kernel's head, so the body's lines count from 2."""

    def run(body, blocks=1, threads=64, x=X, y=None, types="float float", **more):
        head = 'extern "C" __global__ void k({}* x, {}* y) {{ int t = threadIdx.x;'
        lines = [line.strip() for line in body.strip().splitlines()]
        source = "\n".join([head.format(*types.split()), *lines, "}"])
        y = np.zeros(blocks * threads, "float32") if y is None else y
        shared, budget = more.get("shared", 0), more.get("budget", Budget())
        return Run(
            *emulator.call(_launch, source, [x, y], blocks, threads, shared, budget)
        )

    return run


MIRROR = """
    __shared__ float s[64];
    s[t] = x[t];
    {}
    y[t] = s[{}];
"""
HAZARDS = {
    "past a tensor": ("y[t + 1] = x[t];", ("bounds", "y", 2)),
    "before a tensor": ("y[t] = x[t - 1];", ("bounds", "x", 2)),
    "far from all": ("y[t] = x[(long long)t << 40];", ("bounds", None, 2)),
    "past shared": ("__shared__ float s[63];\ns[t] = 1;", ("bounds", "s", 3)),
    "past local": ("float a[4];\na[t % 5] = 1;", ("bounds", "a", 3)),
    "a vector past local": (
        "float a[6];\n*(float4*)(a + 4) = *(float4*)x;",
        ("bounds", "a", 3),
    ),
    "misaligned global": (
        "float4 v = *(float4*)(x + 2);\ny[t] = v.x;",
        ("alignment", "x", 2),
    ),
    "misaligned shared": (
        "__shared__ float s[256];\n*(float2*)(s + 2 * t + 1) = make_float2(1, 2);",
        ("alignment", "s", 3),
    ),
    "misaligned local": (
        "float a[8];\n*(float2*)(a + 1) = make_float2(1, 2);",
        ("alignment", "a", 3),
    ),
    # Warps run one after another, so these two give the right numbers all the same.
    "read after write": (MIRROR.format("", "t % 32"), ("race", "s", 5)),
    "write after read": (
        MIRROR.format("__syncthreads();", "t / 2 + 32") + "s[t] = 0;",
        ("race", "s", 6),
    ),
    "one store of a warp": ("if (t < 32) {\ny[0] = x[t];\n}", ("race", "y", 3)),
    "a lost update in a warp": (
        "if (t < 32) {\nx[0] = x[0] + 1;\n}",
        ("race", "x", 3),
    ),
    "a store before atomics": (
        "if (t == 0) {\nx[0] = 0;\n}\natomicAdd(x, 1.f);",
        ("race", "x", 5),
    ),
    "a read after atomics": (
        "atomicAdd(x, 1.f);\nif (t == 63) {\ny[0] = x[0];\n}",
        ("race", "x", 4),
    ),
    "unwritten local, hidden by min": (
        "float a[1];\ny[t] = min(a[0], -x[t]);",
        ("uninitialised", "a", 3),
    ),
    "an unwritten output": ("y[t] += x[t];", ("uninitialised", "y", 2)),
    "unwritten shared": (
        "__shared__ float s[64];\ny[t] = s[t];",
        ("uninitialised", "s", 3),
    ),
    "unwritten local, hidden by max": (
        "float a[1];\ny[t] = max(a[0], x[t]);",
        ("uninitialised", "a", 3),
    ),
    "a lane that isn't there": (
        "if (t % 32 < 16) {\ny[t] = __shfl_down_sync(0xffff, x[t], 8);\n}",
        ("uninitialised", None, 3),
    ),
    "some end first": ("if (t < 40) {\n__syncthreads();\n}", ("barrier", None, 3)),
    "two barriers": (
        "if (t < 32) {\n__syncthreads();\n} else {\n__syncthreads();\n}",
        ("barrier", None, 3),
    ),
    "a shuffle that waits for ever": (
        "if (t < 8) {\ny[t] = __shfl_sync(~0u, x[t], 0);\n}\n__syncthreads();",
        ("barrier", None, 3),
    ),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_is_named(name, cuda):
    body, expected = HAZARDS[name]
    assert expected in cuda(body).found


def test_a_race_between_blocks_names_both(cuda):
    [hazard] = cuda("y[t] = x[blockIdx.x];", blocks=2).heard.hazards
    assert (hazard.kind, hazard.memory, hazard.code) == (
        "race",
        "global",
        "y[t] = x[blockIdx.x];",
    )
    assert {each.block for each in hazard.threads} == {(0, 0, 0), (1, 0, 0)}


def test_dynamic_shared_memory_has_the_launchs_size(cuda):
    body = "extern __shared__ float s[];\ns[t] = x[t];\n__syncthreads();\ny[t] = s[63 - t];"
    assert (cuda(body, shared=256).y == X[63::-1]).all()
    assert cuda(body, shared=252).found == [("bounds", "s", 3)]


RIGHT = {
    "a barrier": (MIRROR.format("__syncthreads();", "63 - t"), X[63::-1]),
    "a warp's barrier": (MIRROR.format("__syncwarp();", "t ^ 1"), X[np.arange(64) ^ 1]),
    "all store one value, and read it": (
        "__shared__ float s[1];\ns[0] = x[5];\n__syncwarp();\ny[t] = s[0];",
        6,
    ),
    "an unwritten value that isn't used": (
        "float a[1];\nif (t == 0) {\na[0] = 9;\n}\ny[t] = __shfl_sync(~0u, t < 32 ? a[0] : 9, 0);",
        9,
    ),
    "neighbouring bytes": (
        "__shared__ int s[16];\n((char*)s)[t % 32 * 2 + t / 32] = 1;\n__syncthreads();\ny[t] = s[3] >> 24;",
        1,
    ),
    "shuffles": (
        "y[t] = __shfl_xor_sync(~0u, x[t], 1) - __shfl_up_sync(~0u, x[t], 2, 8);",
        X[np.arange(64) ^ 1] - np.where(np.arange(64) % 8 < 2, X[:64], X[:64] - 2),
    ),
    "votes": (
        "y[t] = __popc(__ballot_sync(~0u, t % 4 == 0)) + __syncthreads_count(t < 5);",
        13,
    ),
    "active lanes": (
        "y[t] = 0;\nif (t % 32 < 3) {\ny[t] = __activemask();\n}",
        7 * (np.arange(64) % 32 < 3),
    ),
    "atomics between barriers": (
        "__shared__ int s[1];\nif (t == 0) {\ns[0] = 0;\n}\n__syncthreads();\n"
        "atomicAdd(s, 1);\n__syncthreads();\ny[t] = s[0];",
        64,
    ),
    "a fast exponential": (
        'float v;\nasm("ex2.approx.ftz.f32 %0, %1;" : "=f"(v) : "f"(x[2]));\ny[t] = v;',
        8,
    ),
    "unreached assembly": (
        'if (t > 99) {\nasm volatile("wgmma.fence;");\n}\ny[t] = 1;',
        1,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_gets_no_report(name, cuda):
    body, expected = RIGHT[name]
    run = cuda(body)
    assert run.heard == Heard()
    assert (run.y == expected).all()


def test_code_that_counts_on_a_warp_in_step_is_run_so(cuda):
    """A running sum in place, whose lanes leave and rejoin in each step."""
    run = cuda(
        """
        __shared__ float s[32];
        s[t] = x[t];
        for (int by = 1; by < 32; by *= 2) {
          if (t >= by) {
            s[t] = s[t] + s[t - by];
          }
        }
        y[t] = s[t];
        """,
        threads=32,
    )
    assert not run.found
    assert (run.y == X[:32].cumsum()).all()
    assert "moves in step" in run.heard.warnings["k"]


def test_atomics_race_only_with_plain_accesses(cuda):
    ones = np.ones(2, "float32")
    run = cuda("atomicAdd(&y[t % 2], x[t]);", blocks=3, y=ones)
    assert not run.found
    assert list(run.y) == [1 + 3 * 32 * 32, 1 + 3 * 32 * 33]
    mixed = cuda("atomicAdd(&y[0], 1.f);\ny[1] = y[0];", blocks=3, y=ones)
    assert {kind for kind, *_ in mixed.found} == {"race"}


ASYNC = """
    __shared__ float s[256];
    unsigned to = __cvta_generic_to_shared(s + 4 * t);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(x + 4 * t), "r"(12));
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group {};");
    y[t] = s[4 * t] + s[4 * t + 3];
"""


def test_an_async_copy_lands_when_it_is_waited_for(cuda):
    run = cuda(ASYNC.format(0))
    assert not run.found
    assert (run.y == X[::4]).all()
    assert cuda(ASYNC.format(1)).found == [("uninitialised", "s", 7)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('asm volatile("wgmma.fence.sync.aligned;");', "inline PTX (wgmma.fence"),
        ("y[t] = tex1Dfetch(x, t);", "tex1Dfetch"),
        ("y[t] = 5 / (t - 3);", "division by zero"),
    ],
)
def test_what_isnt_modelled_is_no_hazard(body, words, cuda):
    run = cuda(body)
    assert not run.found
    assert words in run.heard.refusals[0]


@pytest.mark.parametrize(
    ("c_type", "dtype"), [("half", np.float16), ("nv_bfloat16", ml_dtypes.bfloat16)]
)
def test_narrow_floats_round_as_numpys(c_type, dtype, cuda):
    """Each value of the type, and each halfway between two."""
    exact = np.arange(1 << 16, dtype="uint16").view(dtype).astype("float32")
    with np.errstate(all="ignore"):
        x = np.concatenate([exact, exact / 2 + np.roll(exact, 1) / 2])
        want = x.astype(dtype).astype("float32")
    body = f"int i = blockIdx.x * 1024 + t;\ny[i] = float({c_type}(x[i]));"
    np.testing.assert_array_equal(cuda(body, 128, 1024, x).y, want)


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
def test_tensor_cores(layout, cuda):
    x = np.random.default_rng(0).integers(-3, 4, (2, 16, 16)).astype("float16")
    body = f"""
        using namespace nvcuda::wmma;
        fragment<matrix_a, 16, 16, 16, half, row_major> a;
        fragment<matrix_b, 16, 16, 16, half, {layout}> b;
        fragment<accumulator, 16, 16, 16, float> c;
        fill_fragment(c, 1.f);
        load_matrix_sync(a, x, 16);
        load_matrix_sync(b, x + 256, 16);
        mma_sync(c, a, b, c);
        store_matrix_sync(y, c, 16, mem_row_major);
    """
    run = cuda(body, 1, 32, x, np.zeros(256, "float32"), "half float")
    right = x[1] if layout == "row_major" else x[1].T
    assert not run.found
    assert (run.y == (x[0] @ right + 1).ravel()).all()


def test_over_the_budget_some_blocks_run_with_the_first_and_last(cuda):
    body = "y[blockIdx.x * 64 + t] = x[t];"
    run = cuda(body, blocks=1000, budget=Budget(whole=1e-4, part=1e-3))
    blocks = run.final.reshape(1000, 64).all(1)
    assert blocks[0]
    assert blocks[-1]
    assert 2 < blocks.sum() < 500
    assert (run.y.reshape(1000, 64)[blocks] == X[:64]).all()
    assert not run.y[~run.final].any()


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["read", "write", "barrier"]), st.sampled_from([0, 32, 64, 96])
    ),
    min_size=2,
    max_size=6,
)


@settings(max_examples=12)
@given(STEPS)
def test_a_race_is_reported_just_if_two_warps_meet_between_barriers(cuda, steps):
    lines, racy, since = ["__shared__ float s[128];", "float sum = 0;"], False, []
    for number, (action, shift) in enumerate([("write", 0), *steps]):
        place = f"s[(t + {shift}) % 128]"
        if action == "barrier":
            lines.append("__syncthreads();")
            since = []
            continue
        lines.append(
            f"sum += {place};" if action == "read" else f"{place} = t + {number}e3;"
        )
        racy |= any(other != shift and "write" in (action, did) for did, other in since)
        since.append((action, shift))
    found = cuda("\n".join([*lines, "y[t] = sum;"]), threads=128).found
    assert {kind for kind, *_ in found} == ({"race"} if racy else set())


def test_an_image_keeps_its_bytes_and_gives_back_its_source():
    module = LoadedImage("// größe", 90)
    elf = b"\x7fELF".ljust(32, b"\0") + struct.pack("<QQ6x4H", 64, 0, 8, 2, 0, 0)
    fatbin = b"\x50\xed\x55\xba" + struct.pack("<HHQ", 1, 16, 4) + b"\0\1\0\2"
    for image in (b"// PTX", elf.ljust(80, b"\1"), fatbin):
        marked, plain = (
            ctypes.create_string_buffer(each)
            for each in (with_source(image, module), image + b"\0")
        )
        assert marked.raw.startswith(image)
        assert source_behind(ctypes.addressof(marked)) == module
        assert source_behind(ctypes.addressof(plain)) is None


def test_a_power_of_a_negative_base_is_nan_as_under_fast_math(cuda):
    y = cuda("y[t] = powf(x[t], 2.0f);", threads=2, x=np.float32([-3, 3])).y
    assert np.array_equal(y, [np.nan, 9], equal_nan=True)


@pytest.mark.parametrize(
    ("cast", "expected"),
    [
        ("(int)x[t]", [2**31 - 1, -(2**31), -1, 300, 0]),
        ("(uint32_t)x[t]", [3e9, 0, 0, 300, 0]),
        ("(unsigned char)x[t]", [0, 0, 0, 44, 0]),  # the low byte of the row above
        ("(signed char)((half)x[t])", [127, -128, -1, 127, 0]),
        ("(int64_t)(x[t] * 1e10f)", [2**63, -(2**63), -1.5e10, 3e12, -(2**63)]),
    ],
)
def test_a_cast_to_an_integer_saturates(cuda, cast, expected):
    x, y = np.float32([3e9, -3e9, -1.5, 300, np.nan]), np.zeros(5, "float64")
    got = cuda(f"y[t] = {cast};", threads=5, x=x, y=y, types="float double").y
    assert got.tolist() == pytest.approx(expected, rel=1e-7)


def test_a_double_is_rounded_to_half_once(cuda):
    x = 1 + 2.0**-11 + np.float64([2.0**-40, 0, -(2.0**-40)])  # around a tie
    y = np.zeros(3, "float16")
    got = cuda("y[t] = (half)x[t];", threads=3, x=x, y=y, types="double half").y
    assert got.tolist() == [1 + 2.0**-10, 1, 1]


@pytest.mark.parametrize(
    ("dynamic", "runs"),
    [(32 << 10, True), (33 << 10, False), (83 << 10, True), (96 << 10, False)],
)
def test_static_shared_memory_counts_at_the_launch(cuda, dynamic, runs):
    body = "__shared__ float s[4096];\ns[t] = x[t];\ny[t] = s[t];"
    assert cuda(body, shared=dynamic).y.any() == runs


LAST_BLOCK_ADDS_UP = """
    __shared__ bool is_last;
    y[blockIdx.x * 4 + t] = x[t];
    FENCE
    __syncthreads();
    if (t == 0) is_last = atomicAdd(&y[16], 1.0f) == 4;
    __syncthreads();
    if (is_last) y[t] = y[t] + y[4 + t] + y[8 + t] + y[12 + t];
    if (is_last && t == 0) y[16] = 0;
"""


@pytest.mark.parametrize(
    ("fence", "kinds"), [("__threadfence();", set()), ("", {"race"})]
)
def test_a_fence_and_an_atomic_order_two_blocks(cuda, fence, kinds):
    body = LAST_BLOCK_ADDS_UP.replace("FENCE", fence)
    run = cuda(body, blocks=4, threads=4, y=np.ones(17, "float32"))
    assert {kind for kind, *_ in run.found} == kinds


@pytest.mark.parametrize("more", ["", "atomicAdd(&y[64], 1.0f);"])
def test_a_fence_doesnt_excuse_a_race_between_blocks(cuda, more):
    body = f"y[t] = y[t] + x[t];\n__threadfence();\n{more}"
    run = cuda(body, blocks=4, y=np.ones(65, "float32"))
    assert {kind for kind, *_ in run.found} == {"race"}


def test_an_unwritten_value_that_matters_in_one_middle_block_is_found(cuda):
    body = """
        __shared__ float s[64];
        float v = s[t];
        y[blockIdx.x * 64 + t] = blockIdx.x == 37 ? fmaxf(v, x[t]) : x[t];
    """
    assert [kind for kind, *_ in cuda(body, blocks=64).found] == ["uninitialised"]
