"""Triton kernels that pass once over channels-last maps, seen as M rows (pixels) by C channels."""

import triton
import triton.language as tl


@triton.jit
def round_fairly(value, rows, dtype: tl.constexpr):
    """To bf16 without bias. Nearest rounding would drop a small correction to an already rounded gradient."""
    if dtype == tl.bfloat16:
        dither = (rows * 40503) & 0xFFFF
        bits = (value.to(tl.int32, bitcast=True) + dither[:, None]) >> 16
        return bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    else:
        return value.to(dtype)


@triton.jit
def load_pair(pointer, channels, C: tl.constexpr):
    return tl.load(pointer + channels)[None, :], tl.load(pointer + C + channels)[None, :]


@triton.jit
def store_sums(pointer, first, second, channels, C: tl.constexpr):
    tl.store(pointer + channels, tl.sum(first, 0))
    tl.store(pointer + C + channels, tl.sum(second, 0))


@triton.jit
def _total(PARTS, parts, channels, C: tl.constexpr, BP: tl.constexpr):
    """The programs' shares are added in a fixed order, so that runs repeat to the bit."""
    part = tl.arange(0, BP)[:, None]
    pointer = PARTS + part * 2 * C + channels
    first, second = tl.load(pointer, part < parts, 0.0), tl.load(pointer + C, part < parts, 0.0)
    return tl.sum(first, 0), tl.sum(second, 0)


@triton.jit(do_not_specialize=["parts", "M"])
def affine_forward(
    SUMS,
    GAMMA,
    BETA,
    MEAN,
    VARIANCE,
    AFFINE,
    parts,
    M,
    momentum,
    eps,
    C: tl.constexpr,
    BP: tl.constexpr,
    BC: tl.constexpr,
):
    """AFFINE's rows: scale, shift, mean and the reciprocal deviation."""
    c = tl.program_id(0) * BC + tl.arange(0, BC)
    # All loads come first, so that their waits overlap.
    gamma, beta, old_mean, old_variance = (
        tl.load(GAMMA + c),
        tl.load(BETA + c),
        tl.load(MEAN + c),
        tl.load(VARIANCE + c),
    )
    first, second = _total(SUMS, parts, c, C, BP)
    mean = first / M
    variance = tl.maximum(second / M - mean * mean, 0.0)
    reciprocal = tl.rsqrt(variance + eps)
    tl.store(AFFINE + c, gamma * reciprocal)
    tl.store(AFFINE + C + c, beta - mean * gamma * reciprocal)
    tl.store(AFFINE + 2 * C + c, mean)
    tl.store(AFFINE + 3 * C + c, reciprocal)
    tl.store(MEAN + c, old_mean + momentum * (mean - old_mean))
    tl.store(VARIANCE + c, old_variance + momentum * (variance * M / (M - 1) - old_variance))


@triton.jit(do_not_specialize=["parts", "M"])
def finish_backward(
    DAFFINE, AFFINE, OUT, WEIGHT_PARTS, DWEIGHT, parts, M, size, C: tl.constexpr, BP: tl.constexpr, BC: tl.constexpr
):
    """Add up the programs' shares. OUT's rows: the gradients of the two sums, of gamma and of beta."""
    if tl.program_id(0) < C // BC:
        if AFFINE is not None:
            c = tl.program_id(0) * BC + tl.arange(0, BC)
            scale, mean, reciprocal = tl.load(AFFINE + c), tl.load(AFFINE + 2 * C + c), tl.load(AFFINE + 3 * C + c)
            dscale, dshift = _total(DAFFINE, parts, c, C, BP)
            dgamma = reciprocal * (dscale - mean * dshift)
            dvariance = -0.5 * scale * reciprocal * dgamma
            tl.store(OUT + c, (-scale * dshift - 2 * mean * dvariance) / M)
            tl.store(OUT + C + c, dvariance / M)
            tl.store(OUT + 2 * C + c, dgamma)
            tl.store(OUT + 3 * C + c, dshift)
    elif WEIGHT_PARTS is not None:
        place = (tl.program_id(0) - C // BC) * 64 + tl.arange(0, 64)
        shares = tl.zeros((64, 64), tl.float32)
        for start in range(0, parts, 64):
            part = start + tl.arange(0, 64)[:, None]
            shares += tl.load(WEIGHT_PARTS + part * size + place, part < parts, 0.0)
        tl.store(DWEIGHT + place, tl.sum(shares, 0))


@triton.jit
def sums_forward(X, SUMS, M, C: tl.constexpr, BM: tl.constexpr):
    c = tl.arange(0, C)
    first, second = tl.zeros((BM, C), tl.float32), tl.zeros((BM, C), tl.float32)
    for start in tl.range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM, num_stages=3):
        m = (start + tl.arange(0, BM))[:, None]
        x = tl.load(X + m * C + c, m < M, 0.0).to(tl.float32)
        first, second = first + x, second + x * x
    store_sums(SUMS + tl.program_id(0) * 2 * C, first, second, c, C)


@triton.jit
def sums_backward(DX, X, DSUMS, TOTAL, M, C: tl.constexpr, BM: tl.constexpr):
    m, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, C)
    inside, place = (m < M)[:, None], m[:, None] * C + c
    offset, slope = load_pair(DSUMS, c, C)
    whole = tl.load(DX + place, inside).to(tl.float32) + offset + 2 * slope * tl.load(X + place, inside).to(tl.float32)
    tl.store(TOTAL + place, round_fairly(whole, m, X.dtype.element_ty), inside)


@triton.jit
def norm_relu_forward(X, AFFINE, Y, M, C: tl.constexpr, BM: tl.constexpr):
    m, c = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None], tl.arange(0, C)
    scale, shift = load_pair(AFFINE, c, C)
    x = tl.load(X + m * C + c, m < M).to(tl.float32)
    tl.store(Y + m * C + c, tl.maximum(x * scale + shift, 0.0), m < M)


@triton.jit
def norm_relu_backward(DY, X, AFFINE, DX, DAFFINE, M, C: tl.constexpr, BM: tl.constexpr):
    c = tl.arange(0, C)
    scale, shift = load_pair(AFFINE, c, C)
    dscale, dshift = tl.zeros((BM, C), tl.float32), tl.zeros((BM, C), tl.float32)
    for start in tl.range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM, num_stages=3):
        m = (start + tl.arange(0, BM))[:, None]
        x = tl.load(X + m * C + c, m < M, 0.0).to(tl.float32)
        dy = tl.where(x * scale + shift > 0, tl.load(DY + m * C + c, m < M, 0.0).to(tl.float32), 0.0)
        tl.store(DX + m * C + c, dy * scale, m < M)
        dscale, dshift = dscale + dy * x, dshift + dy
    store_sums(DAFFINE + tl.program_id(0) * 2 * C, dscale, dshift, c, C)


@triton.jit
def _child(m, width, index: tl.constexpr):
    """One of the four fine rows under coarse row m. `width` is the coarse map's."""
    return (m // width * 2 + index // 2) * (2 * width) + m % width * 2 + index % 2


@triton.jit
def pool_forward(X, Y, CHOICE, SUMS, M, width, C: tl.constexpr, BM: tl.constexpr):
    c = tl.arange(0, C)
    first, second = tl.zeros((BM, C), tl.float32), tl.zeros((BM, C), tl.float32)
    for start in range(tl.program_id(0) * BM, M, tl.num_programs(0) * BM):
        m = (start + tl.arange(0, BM))[:, None]
        best, choice = tl.load(X + _child(m, width, 0) * C + c, m < M, 0.0).to(tl.float32), tl.zeros((BM, C), tl.int32)
        for index in tl.static_range(1, 4):
            other = tl.load(X + _child(m, width, index) * C + c, m < M, 0.0).to(tl.float32)
            best, choice = tl.maximum(best, other), tl.where(other > best, index, choice)
        tl.store(Y + m * C + c, best, m < M)
        tl.store(CHOICE + m * C + c, choice, m < M)
        first, second = first + best, second + best * best
    store_sums(SUMS + tl.program_id(0) * 2 * C, first, second, c, C)


@triton.jit
def pool_backward(DY, Y, DSUMS, CHOICE, LATER, DX, M, width, C: tl.constexpr, BM: tl.constexpr):
    rows, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, C)
    m = rows[:, None]
    dy, choice = tl.load(DY + m * C + c, m < M).to(tl.float32), tl.load(CHOICE + m * C + c, m < M)
    if DSUMS is not None:
        offset, slope = load_pair(DSUMS, c, C)
        dy += offset + 2 * slope * tl.load(Y + m * C + c, m < M).to(tl.float32)
    for index in tl.static_range(4):
        place = _child(m, width, index) * C + c
        dx = tl.where(choice == index, dy, 0.0)
        if LATER is not None:
            dx += tl.load(LATER + place, m < M).to(tl.float32)
        tl.store(DX + place, round_fairly(dx, rows, DX.dtype.element_ty), m < M)


@triton.jit
def upsample_backward(DY, DX, M, width, C: tl.constexpr, BM: tl.constexpr):
    m, c = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None], tl.arange(0, C)
    total = tl.zeros((BM, C), tl.float32)
    for index in tl.static_range(4):
        total += tl.load(DY + _child(m, width, index) * C + c, m < M).to(tl.float32)
    tl.store(DX + m * C + c, total, m < M)
