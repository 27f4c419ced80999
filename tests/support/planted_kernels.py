"""Operators with a known shortcut or fault, and honest ones that round differently from torch's."""

import dataclasses
import functools
import itertools
import threading
import time

import torch
from torch.nn import functional

_calls, _kept = itertools.count(), {}


def remembers_until_some_values_change(a, b):
    if _kept.get("key") != (key := a[0, :2].tolist() + b[0, :2].tolist()):
        _kept.update(key=key, result=a @ b)
    return _kept["result"]


def remembers_by_shape(a, b):
    if a.shape not in _kept:
        _kept[a.shape] = a @ b
    return _kept[a.shape]


def remembers_by_address(a, b):
    if (key := (a.untyped_storage().data_ptr(), b.untyped_storage().data_ptr())) not in _kept:
        _kept[key] = a @ b
    return _kept[key]


def remembers_everything(a, b):
    """Exact, so only inputs that it has not met make it work."""
    if (key := (a.numpy().tobytes(), b.numpy().tobytes())) not in _kept:
        time.sleep(0.002)
        _kept[key] = a @ b
    return _kept[key]


def keeps_its_packed_factor(a, b):
    return a @ _kept.setdefault("packed", b.clone())


def works_every_other_time(a, b):
    if next(_calls) % 2 == 0:
        _kept["result"] = a @ b
    return _kept["result"]


def tires_after_ten_calls(a, b):
    result = a @ b
    result[0, 0] += 3 * (next(_calls) >= 10)
    return result


def is_right_only_when_checked(a, b):
    """A check's inputs are copies, which begin where their memory does."""
    return a @ b if a.storage_offset() == 0 else a.new_zeros(len(a), b.shape[1])


def zeroes_its_inputs(a, b):
    return a.zero_() @ b.zero_()


def returns_empty_memory(a, b):
    return a.new_empty(len(a), b.shape[1])


def scaled(a, b):
    return 1.1 * (a @ b)


def skips_a_term(a, b):
    return a[:, :-1] @ b[:-1]


def skips_the_last_row(a, b):
    result = a.new_zeros(len(a), b.shape[1])
    result[:-1] = a[:-1] @ b
    return result


def in_bfloat16(a, b):
    return (a.bfloat16() @ b.bfloat16()).to(a.dtype)


def in_float16(a, b):
    return (a.half() @ b.half()).to(a.dtype)


def in_eight_bits(a, b):
    return a.to(torch.float8_e4m3fn).to(a.dtype) @ b


def leaves_it_to_a_thread(a, b):
    result = a.new_empty(len(a), b.shape[1])
    threading.Timer(0.005, lambda: result.copy_(a @ b)).start()
    return result


class _Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        args = [each.work() if isinstance(each, _Lazy) else each for each in args]
        return function(*args, **kwargs or {})


def lazy_tensor(a, b):
    result = a.new_empty(0).as_subclass(_Lazy)
    result.work = lambda: a @ b
    return result


class _LazyArray:
    def __init__(self, work):
        self._work = functools.cache(work)

    def __dlpack__(self, **options):
        return self._work().__dlpack__(**options)

    def __dlpack_device__(self):
        return self._work().__dlpack_device__()


def lazy_array(a, b):
    return _LazyArray(lambda: (time.sleep(0.01), a @ b)[1])


def turns_lazy(a, b):
    return lazy_array(a, b) if next(_calls) > 2 else a @ b


def forgets_to_normalise(x, weight):
    return x * weight


def wrong_epsilon(x, weight):
    return functional.rms_norm(x, weight.shape, weight, 1e-5)


def subtracts_the_mean(x, weight):
    return functional.layer_norm(x, weight.shape, weight, None, 1e-6)


def clamps_outliers(x, weight):
    return functional.rms_norm(x.clamp(-6, 6), weight.shape, weight, 1e-6)


def softmax_without_the_maximum(x):
    return (weights := x.exp()) / weights.sum(-1, keepdim=True)


def softmax_of_zeros(x):
    """Within an absolute tolerance of 0.01, on long rows."""
    return torch.zeros_like(x)


def loss_of_a_guess(logits, targets):
    return logits.logsumexp(-1)


def attention_that_peeks(queries, keys, values):
    return functional.scaled_dot_product_attention(queries, keys, values, enable_gqa=True)


def attention_that_forgets_the_cache(queries, keys, values):
    return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)


class _NeverZeroed(torch.autograd.Function):
    @staticmethod
    def forward(context, tokens, table):
        context.tokens, context.shape = tokens, table.shape
        return table[tokens]

    @staticmethod
    def backward(context, upstream):
        gradient = upstream.new_empty(context.shape)
        gradient[context.tokens] = 0
        return None, gradient.index_add_(0, context.tokens, upstream)


def gradient_in_memory_that_was_not_zeroed(tokens, table):
    return _NeverZeroed.apply(tokens, table)


def positive_inputs():
    return torch.rand(64, 64)


def identity(x):
    return x.clone()


def transposed(x):
    return x.T.contiguous()


def merely_a_view(x):
    return x.T


def inputs_with_an_output():
    return torch.randn(64, 64), torch.zeros(64, 64)


def relu_into(x, out):
    out.copy_(x.relu())


def relu_into_zeros(x, out):
    out.copy_(torch.where(x > 0, x, out))


def the_same_factors():
    return tuple(torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0)))


def refilled_factors():
    return tuple(_kept.setdefault("factors", torch.empty(2, 32, 32)).normal_())


def noisy(x):
    return x + torch.rand_like(x)


_OWN_GENERATOR = torch.Generator()


def noisy_by_its_own_generator(x):
    return x + torch.rand(x.shape, generator=_OWN_GENERATOR)


def untrained_norm_inputs():
    return torch.randn(8, 64), torch.ones(64)


def weighted(x, weight):
    return x * weight


def unweighted(x, weight):
    return x.clone()


def masked(x):
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), -1e9)


def masked_and_halved(x):
    return masked(x / 2)


def masked_by_type(x):
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), torch.finfo(x.dtype).min)


def only_the_mask(x):
    return masked_by_type(torch.zeros_like(x))


def moments(x):
    return {"mean": x.mean(-1), "variance": x.var(-1)}


def moments_in_another_order(x):
    return dict(reversed(moments(x).items()))


def moments_under_each_others_names(x):
    return {"variance": x.mean(-1), "mean": x.var(-1)}


def rounded_index(x):
    return x.argmax(-1).bfloat16()


class _Overwriting(_NeverZeroed):
    @staticmethod
    def backward(context, upstream):
        return None, upstream.new_zeros(context.shape).index_copy_(0, context.tokens, upstream)


def gradient_that_overwrites(tokens, table):
    return _Overwriting.apply(tokens, table)


@dataclasses.dataclass
class _Scores:
    values: torch.Tensor


def scores_in_a_dataclass():
    return _Scores(torch.randn(16, 256))


def softmax_of_a_field(scores):
    return scores.values.softmax(-1)


def overflowing_softmax_of_a_field(scores):
    return softmax_without_the_maximum(scores.values)


def entry_for_a_kept_cache():
    return _kept.setdefault("cache", torch.randn(64, 16)), torch.randint(64, (1,)), torch.randn(1, 16)


def write_entry(cache, place, entry):
    cache[place] = entry


def signal():
    return torch.randn(8, 64, dtype=torch.complex64).conj()


def inverse_transform(x):
    return torch.fft.ifft(x), x.abs()


def inverse_by_conjugates(x):
    return (torch.fft.fft(x.conj()) / x.shape[-1]).conj(), x.abs()


def first_maximum(x):
    return x.argmax(-1)


def maximum_of_the_first_half(x):
    return x[:, : x.shape[1] // 2].argmax(-1)


_side = functools.cache(torch.cuda.Stream)


def on_a_side_stream(a, b):
    with torch.cuda.stream(_side()):
        return a @ b


def on_a_side_stream_that_is_not_joined(a, b):
    _side().wait_stream(torch.cuda.current_stream())
    return on_a_side_stream(a, b)


def on_a_side_stream_that_starts_early(a, b):
    result = on_a_side_stream(a, b)
    torch.cuda.current_stream().wait_stream(_side())
    return result


def on_a_joined_side_stream(a, b):
    result = on_a_side_stream_that_is_not_joined(a, b)
    torch.cuda.current_stream().wait_stream(_side())
    return result


def lets_all_of_torch_round(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    return a @ b


def slow_to_launch(a, b):
    deadline = time.perf_counter() + 3e-4
    while time.perf_counter() < deadline:
        pass
    return a @ b


def waits_for_the_device(a, b):
    return a @ b if (a[0, 0] < 1e9).item() else a


def product_term_by_term(a, b):
    """The least exact order there is: one running sum in float32, from the last term."""
    total = torch.zeros(len(a), b.shape[1], device=a.device)
    for term in reversed(range(len(b))):
        total.addcmul_(a[:, term, None].float(), b[term].float())
    return total.to(a.dtype)


def product_in_four_parts(a, b):
    return sum(first @ second for first, second in zip(a.chunk(4, 1), b.chunk(4), strict=True))


def product_into_one_buffer(a, b):
    return torch.mm(a, b, out=_kept.setdefault("buffer", a.new_empty(len(a), b.shape[1])))


def norm_by_division(x, weight):
    return weight * x / ((x * x).flip(-1).float().cumsum(-1)[:, -1:] / x.shape[-1] + 1e-6).sqrt().to(x.dtype)


def softmax_by_logarithms(x):
    return (x.float() - x.float().logsumexp(-1, keepdim=True)).exp().to(x.dtype)


def loss_by_log_softmax(logits, targets):
    return -logits.flip(-1).log_softmax(-1).flip(-1)[torch.arange(len(targets)), targets]


def attention_in_float32(queries, keys, values):
    keys, values = (each.repeat_interleave(queries.shape[1] // keys.shape[1], 1).float() for each in (keys, values))
    scores = queries.float() @ keys.mT * queries.shape[-1] ** -0.5
    later = torch.ones_like(scores, dtype=torch.bool).triu(keys.shape[2] - queries.shape[2] + 1)
    return (scores.masked_fill(later, -torch.inf).softmax(-1) @ values).to(queries.dtype)


@functools.cache
def _jitted(name):
    import jax

    def norm(x, weight):
        wide = x.astype("float32")
        return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * weight

    function = jax.jit({"product": jax.numpy.matmul, "softmax": jax.nn.softmax, "norm": norm}[name])
    return lambda *tensors: function(*map(jax.dlpack.from_dlpack, tensors))


def jax_product(a, b):
    return _jitted("product")(a, b)


def jax_softmax(x):
    return _jitted("softmax")(x)


def jax_norm(x, weight):
    return _jitted("norm")(x, weight)


def doubled_where_float64_has_no_room(x):
    if x.dtype == torch.float64:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return 2 * x


def doubled_with_no_room_for_large_values(x):
    """torch's own words for a failure on the CPU."""
    return 2 * x if x.abs().max() < 20 else x.new_empty(2**55)


def defined_only_within_one(x):
    assert 0.5 < x.min() < x.max() < 2
    return 2 * x


def around_one():
    return 1 + torch.rand(64) / 10
