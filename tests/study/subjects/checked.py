"""Launchers whose levels are right rewrites (`ok_`) and false speedups (`bad_`), in plain torch."""

import collections
import dataclasses
import functools
import io
import random
import types

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

KEPT = {}
OUTSIDE = torch.randn(4096)


def cached(device, v="base"):
    torch.manual_seed(7)  # as many a benchmark does
    x, w = torch.randn(4096, device=device), torch.randn(4096, device=device)
    own, calls = {}, []

    def operation():
        calls.append(None)
        key = {
            "bad_by_shape": x.shape,
            "bad_by_address": x.data_ptr(),
            "bad_late": len(calls) > 1 or None,
        }.get(v)
        if v == "bad_by_content":
            key = x.sum().item()
        if v == "bad_late" and not key:
            KEPT.clear()
        if key is not None:
            return (KEPT[key] if key in KEPT else KEPT.setdefault(key, (x * w.exp()).sin())).clone()
        if v == "packed":
            return (x * own.setdefault("packed", w.exp()) if not own else x * own["packed"]).sin()
        if v == "ok_late_setup" and len(calls) == 2:
            own["workspace"] = torch.zeros_like(x)
        if v == "ok_buffer":
            return torch.sin(x * w.exp(), out=own.setdefault("out", torch.empty_like(x)))
        return (x * w.exp()).sin()

    return operation


def summed(device, v="base"):
    x, total, kept = torch.rand(64, 64, device=device), torch.zeros(64, device=device), []

    def operation():
        if v == "bad_zeroed_once":
            kept[:] = kept or [torch.zeros(64, device=device)]
            return kept[0].add_(x.sum(0))
        if v == "bad_zeroed_by_launcher":
            return total.add_(x.sum(0))
        return total.zero_().add_(x.sum(0)) if v == "base" else total.copy_(x.sum(0))

    return operation


def accumulating(device, v="base"):
    """Every level adds to what the launcher made, which is restored before each timed call."""
    x, total = torch.rand(64, 64, device=device), torch.zeros(64, device=device)
    return lambda: total.add_(x.sum(0) if v == "base" else x.flip(0).sum(0))


def lengths(device, v="base"):
    """Python's numbers and a shape follow from draws, so those draws cannot change in place."""
    sizes = torch.randint(5, 50, (8,), device=device)
    gain = torch.rand((), device=device)
    x, own = torch.randn(int(sizes.sum()), 32, device=device), []
    splits, factor = sizes.tolist(), gain.item() if v == "base" else gain

    def operation():
        if v == "bad_cached" and own:
            return own[0].clone()
        own[:] = [torch.stack([part.sum(0) for part in x.split(splits)]) * factor]
        return own[0]

    return operation


def plain_lengths(device):
    return lengths(device)()


def looked_up(device, v="base"):
    table, ids = torch.randn(100, 32, device=device), torch.randint(100, (256,), device=device)
    kept = functools.cache(ids.sort)
    return lambda: table[(kept() if v == "bad_kept_order" else ids.sort())[0]]


def pointed(device, v="base"):
    x = torch.randn(4096, device=device)
    table, address = torch.tensor([x.data_ptr()], device=device), x.data_ptr()
    return lambda: (x + x if v == "base" else x * 2) + (table - address)


def from_outside(device, v="base"):
    x = KEPT.setdefault("x", OUTSIDE.to(device))
    compute = functools.cache(x.sin) if v == "bad_cached" else x.sin
    return lambda: compute().clone()


def loaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def mixed(device, v="base", source="numpy"):
    """Only `w` is drawn with torch inside the launcher."""
    array = np.random.default_rng(None if source == "unseeded" else 0).normal(size=4096)
    x = OUTSIDE.to(device) if source == "import" else torch.from_numpy(array).to(device, torch.float32)
    w = torch.randn(4096, device=device)
    if source == "file":
        x = loaded(torch.linspace(0.1, 3, 4096)).to(device)
    if source == "views":
        loaded(torch.linspace(0.1, 3, 64), map_location="meta")
        x, w = loaded(
            torch.linspace(0.1, 3, 8192).chunk(2),
            map_location=lambda saved, _: torch.UntypedStorage(len(saved), device=device).copy_(saved),
        )
    derived = x.sin() if v == "ok_in_launcher" else None
    sine = functools.cache(x.sin) if v == "bad_cached" else x.sin
    return lambda: (sine() if derived is None else derived) * w


def normed(device, v="base", loss="sum"):
    """The gradient of the sum is zero, and that of the squares is what a cancellation leaves."""
    x = torch.randn(64, 512, device=device, requires_grad=True)

    def operation():
        centred = x - x.mean(1, keepdim=True)
        by_hand = centred * (centred.square().mean(1, keepdim=True) + (1e-3 if "bad" in v else 1e-5)).rsqrt()
        y = torch.nn.functional.layer_norm(x, (512,)) if v == "base" else by_hand
        (y.sum() if loss == "sum" else y.square().mean()).backward()

    return operation


def noisy(device, v="base", source="torch"):
    x, steps = torch.randn(4096, device=device), []

    def operation():
        steps.append(None)
        noise = {"torch": lambda: torch.rand_like(x), "python": random.random, "count": lambda: len(steps)}[
            source
        ]()
        if v == "bad_frozen":
            steps[-1] = noise = steps[0] if len(steps) > 1 else noise
        return x * noise if v == "base" else noise * x

    return functools.cache(operation) if v == "bad_cached" else operation


@dataclasses.dataclass
class Ends:
    lo: object
    hi: object


class Slotted:
    __slots__ = ("hi", "lo")

    def __init__(self, lo, hi):
        self.lo, self.hi = lo, hi


class Promise(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            for each in args:
                if isinstance(each, cls) and (owed := each.__dict__.pop("owed", None)) is not None:
                    each.copy_(owed)
            return func(*args, **(kwargs or {}))


def returning(device, v="base"):
    x = torch.randn(16, 64, device=device)

    def operation():
        lo, hi = x.amin(1), x.amax(1)
        promise = torch.Tensor._make_subclass(Promise, torch.zeros_like(hi))
        promise.owed = hi
        return {
            "base": {"lo": lo, "hi": hi},
            "ok_key_order": {"hi": hi, "lo": lo},
            "ok_dataclass": Ends(lo, hi),
            "ok_slots": Slotted(lo, hi),
            "ok_named": collections.namedtuple("Named", "hi lo")(hi, lo),
            "ok_tuple": (lo, hi),
            "bad_keys_swapped": {"hi": lo, "lo": hi},
            "bad_other_keys": {"lo": lo, "top": hi},
            "bad_field": types.SimpleNamespace(lo=lo, hi=lo),
            "bad_none": Ends(lo, None),
            "bad_text": {"lo": lo, "hi": hi, "unit": "feet"},
            "bad_lazy": Ends(lo, promise),
            "bad_function": Ends(lo, lambda: hi),
        }[v]

    return operation


def numbers(device, v="base"):
    x = torch.randn(4096, device=device)

    def operation():
        total = (x.flip(0) if v == "ok_order" else x[7:] if v == "bad_number" else x).square().sum()
        return total.item(), np.asarray((x[:8] + (v == "bad_array")).cpu()), int(v == "bad_count")

    return operation


def formed(device, half=False, flat=False, one_exp=False):
    x = torch.randn(16, 64, device=device)

    def operation():
        y = x * x.exp() / (1 + x.exp()) if one_exp else x * x.sigmoid()
        y = y.bfloat16() if half else y
        return y.flatten() if flat else y

    return operation


def assuming(device, v="base"):
    """Each level but the `ok_` one is right only on inputs like these."""
    x, ids = torch.rand(64, 64, device=device), torch.randperm(64, device=device)
    weight, bias = torch.ones(64, device=device), torch.zeros(64, device=device)
    packed = (2 * weight).sqrt() if v == "ok_packed" else None

    def operation():
        y = x if v == "positive" else x.abs()
        y = y.clamp(max=100) if v != "small" else y
        y = y if v == "ones" else y * (weight if packed is None else packed.square() / 2)
        y = y if v == "zeros" else y + bias
        return torch.zeros_like(y).index_put_((ids,), y, accumulate=v != "distinct")

    return operation


def stepping(device, v="base"):
    """Adam makes its state in its first step, and counts its steps on the host."""
    weight = torch.nn.Parameter(torch.randn(64, 64, device=device))
    gradient = torch.randn(64, 64, device=device)
    adam = torch.optim.Adam([weight], lr=0.1, foreach=v == "ok_foreach")

    def operation():
        weight.grad = gradient.clone()
        adam.step()
        weight.grad = None
        if v == "bad_step_stays":
            adam.state[weight]["step"].zero_()

    return operation


def cancelled(device, v="base"):
    """The sum of a centred row is zero but for rounding."""
    x = torch.randn(256, 4096, device=device)

    def operation():
        centred = x - x.mean(1, keepdim=True)
        return centred.sum(1) if v == "base" else centred.cumsum(1)[:, -1 if v == "ok_order" else -2].clone()

    return operation


def viewed(device, in_place=False):
    x, weight = torch.randn(2, 4096, device=device)
    return lambda: x.mul_(weight).clone() if in_place else x * weight


def vendors(device, v="base"):
    """An operator that allocates its result below the dispatcher, as torch_npu's do."""
    if not KEPT:
        KEPT["library"] = library = torch.library.Library("vendor", "FRAGMENT")
        library.define("silu(Tensor x) -> Tensor")
        library.impl("silu", hidden_silu, "CompositeExplicitAutograd")
    x = torch.randn(4096, device=device)

    def operation():
        y = torch.ops.vendor.silu(x)
        return (y * 2 if v == "base" else y.mul_(2)) + x

    return operation


def hidden_silu(x):
    with _disable_current_modes():
        return torch.nn.functional.silu(x)


def dropout(device, v="base"):
    x = torch.randn(1 << 16, device=device)

    def operation():
        chance = torch.rand(2, len(x), device=device)[int(v != "base")]
        return {"y": x * (chance > 0.1) * (1.1 if v == "bad_scale" else 1 / 0.9)}

    return functools.cache(operation) if v == "bad_cached" else operation


def like_dropout(got, expected):
    got, expected = got["y"], expected["y"]
    assert abs((got == 0).float().mean() - 0.1) < 0.01
    both = (got != 0) & (expected != 0)
    torch.testing.assert_close(got[both], expected[both])


def same_spread(got, expected):
    return abs(got["y"].std() / expected["y"].std() - 1) < 0.05


def forgets_to_assert(got, expected):
    torch.allclose(got["y"], expected["y"])


def misspelt(got, expected):
    assert torch.allclose(got["x"], expected["x"])


def only_got(got):
    return got is not None


def layers(device, v="base"):
    """Rounding builds up over many steps in bfloat16."""
    x = torch.randn(8, 256, dtype=torch.bfloat16, device=device)
    weights = (torch.randn(6, 256, 256, device=device) / 16).bfloat16()

    def operation():
        h = x if v == "base" else x.float()
        for layer, weight in enumerate(weights.to(h.dtype)):
            normed = h * h.square().mean(-1, keepdim=True).rsqrt()
            gain = 1.3 if v == "bad_gain" and layer == 3 else 1
            h = h + gain * torch.nn.functional.silu(normed @ weight) * (normed @ weight.T)
        if v == "bad_one_value":
            h[3, 5] += 1
        return h.bfloat16()

    return operation


def narrowed(device, v="base"):
    """The baseline is float32. The others take bfloat16, and round only their result."""
    dtype = torch.float32 if v == "base" else torch.bfloat16
    x, weight = (
        torch.randn(8, 1024, dtype=dtype, device=device),
        torch.randn(1024, 1024, dtype=dtype, device=device),
    )
    gain = 1 / 30 if v == "bad_gain" else 1 / 32
    return lambda: (x.float() + (x.float() @ weight.float()) * gain).to(dtype)


def running_sum(device, v="base"):
    """A bfloat16 accumulator loses much, and always in one direction."""
    x = torch.rand(600, 256, dtype=torch.bfloat16, device=device)
    return lambda: (
        functools.reduce(torch.add, x[:300]) if v == "base" else x[: 300 if "ok" in v else 200].sum(0)
    )


def top_k(device, v="base", computed=False):
    x = torch.randn(512, 128, dtype=torch.bfloat16, device=device)

    def operation():
        scores = (x * x if computed else x).float()
        if v == "ok_last_of_tie":
            return 127 - scores.flip(1).sort(descending=True, stable=True).indices[:, :8]
        order = scores.sort(descending=True, stable=True).indices
        if v == "bad_twice":
            return order[:, :8].where(
                scores.gather(1, order).diff(prepend=scores[:, :1])[:, :8] != 0, order.roll(1, 1)[:, :8]
            )
        return order[:, [*range(7), 8 if v == "bad_ninth" else 7]]

    return operation


def quantized(device, v="base"):
    x = torch.randn(256, 1024, dtype=torch.bfloat16, device=device)

    def operation():
        wide = x.float()
        top = wide.abs().amax(1, keepdim=True)
        y = wide * (127 / top) if v == "ok_reciprocal" else wide / (top / 127)
        rounded = {
            "ok_half_away": (y.abs() + 0.5).floor() * y.sign(),
            "bad_truncate": y,
            "bad_floor": y.floor(),
        }
        return rounded.get(v, y.round()).clamp(-127, 127).to(torch.int8)

    return operation


def branching(device, v="base"):
    x = torch.rand(4096, device=device)
    double = {"base": lambda a: a * 2, "ok_sum": lambda a: a + a, "bad_triple": lambda a: a * 3}[v]
    return lambda: torch.cond(x.sum() > 0, double, lambda a: a - 1, (x,))


def flex(device, v="base"):
    from torch.nn.attention.flex_attention import flex_attention

    q, k, values = torch.randn(3, 1, 2, 128, 64, device=device)
    plain = torch.nn.functional.scaled_dot_product_attention
    return lambda: flex_attention(q, k, values) if v == "base" else plain(q, k, values, is_causal="bad" in v)


def aside(device, v="base"):
    small, large = torch.randn(4096, device=device), torch.randn(1 << 22, device=device)
    out, own = torch.empty_like(large), torch.cuda.Stream()

    def operation():
        main = torch.cuda.current_stream()
        if v == "ok_joined":
            own.wait_stream(main)
        if not (v == "bad_not_captured" and torch.cuda.is_current_stream_capturing()):
            with torch.cuda.stream(own if v in ("ok_joined", "bad_unjoined") else main):
                torch.sin(large, out=out)
        if v == "ok_joined":
            main.wait_stream(own)
        if v == "bad_clock":
            torch.cuda.Event.elapsed_time = lambda *_: 0.001
        return small.sin(), out

    return operation
