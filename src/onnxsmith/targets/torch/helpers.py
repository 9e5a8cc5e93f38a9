"""The few definitions that a generated file carries along, each only if it calls it.

One may call those before it.
"""

HELPERS = {
    "check_dtype": """
def check_dtype(x, name, dtype):
    if x.dtype != dtype:
        raise TypeError(f"{name} has type {x.dtype}, not {dtype}")
""",
    "check_float": '''
def check_float(x, name, dtype):
    """Floats have the model's type, as after `half()`. Under autocast, any will do."""
    if not torch.is_floating_point(x):
        raise TypeError(f"{name} has type {x.dtype}, not a floating-point type")
    if x.dtype != dtype and not torch.is_autocast_enabled(x.device.type):
        raise TypeError(f"{name} has type {x.dtype}, not {dtype}")
''',
    "check_shape": """
def check_shape(x, name, *shape):
    if x.shape != shape:
        raise ValueError(f"{name} has shape {tuple(x.shape)}, not {shape}")
""",
    "broadcast_size": '''
def broadcast_size(*sizes):
    """A size of 1 gives way, even to 0."""
    return max(sizes) * min(*sizes, 1)
''',
    "divide_size": '''
def divide_size(a, b):
    """An empty tensor can make a divisor 0."""
    return a // b if b else 0
''',
    "sign": '''
def sign(x):
    """Unlike torch.sign, this keeps NaN."""
    return torch.where(x.isnan(), x, x.sign())
''',
    "half_power": '''
def half_power(x, exponent):
    """torch.pow takes a square root here, which differs at -0.0 and at -inf."""
    return torch.pow(torch.where(x == -torch.inf, torch.inf, x + 0.0), exponent)
''',
    "extreme": '''
def extreme(reduce, x, dims, start, keepdim=False):
    """torch.amax or torch.amin, with `start` as the result for no elements."""
    if any(x.shape[dim] == 0 for dim in dims):
        x = torch.full_like(x.sum(dims, keepdim=True, dtype=x.dtype), start)
    return reduce(x, dims, keepdim)
''',
    "pool_or_empty": '''
def pool_or_empty(pool, x, sizes, kernel, **options):
    """Where no window fits, torch raises an error and ONNX gives an empty result."""
    if 0 in sizes:
        return x.new_zeros(*x.shape[:2], *sizes)
    return pool(x, kernel, **options)
''',
    "pad_with": '''
def pad_with(x, counts, fill):
    """F.pad with a tensor as the value."""
    inside = F.pad(torch.ones_like(x, dtype=torch.bool), counts)
    return torch.where(inside, F.pad(x, counts), fill)
''',
    "scatter_reduce": '''
def scatter_reduce(x, indices, updates, reduce):
    """Combine `updates` with `x[indices]`, once for each time that a place is named."""
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)[indices]
    flat = x.flatten().scatter_reduce(0, places.flatten(), updates.flatten(), reduce)
    return flat.reshape(x.shape)
''',
    "stack_steps": '''
def stack_steps(steps, shape, **options):
    """torch.stack, also for a loop that never ran."""
    return torch.stack(steps) if steps else torch.zeros(0, *shape, **options)
''',
    "with_rank": '''
def with_rank(x, rank):
    """Drop the leading 1s that pad an output whose rank varies."""
    return x.reshape(x.shape[x.ndim - int(rank) :])
''',
    "Embedding": '''
class Embedding(nn.Embedding):
    """A negative index counts from the end."""

    def forward(self, index):
        wrapped = torch.where(index < 0, index + self.num_embeddings, index)
        return super().forward(wrapped)
''',
    "FakeQuantize": '''
class FakeQuantize(nn.Module):
    """Rounds to the nearest code. The gradient passes wherever nothing is clipped."""

    def __init__(self, codes=(-128, 127), scales=()):
        super().__init__()
        self.codes = codes
        self.scale = nn.Buffer(torch.ones(scales))
        self.zero_point = nn.Buffer(torch.zeros(scales))

    def forward(self, x):
        low, high = (code - self.zero_point for code in self.codes)
        steps = (x / self.scale).clamp(low - 0.25, high + 0.25)
        return (steps + (steps.round() - steps).detach()) * self.scale
''',
}

_QUANTIZED = """
class Quantized{layer}(nn.{layer}):
    def __init__(self, *sizes, codes=(-128, 127), scales=(), **options):
        super().__init__(*sizes, **options)
        self.weight_quantizer = FakeQuantize(codes, scales)

    def forward(self, x):
        weight = self.weight_quantizer(self.weight)
        {result}
"""
_RESULTS = {"Linear": "return F.linear(x, weight, self.bias)"}
for _rank in 1, 2, 3:
    _RESULTS[f"Conv{_rank}d"] = f"""window = self.stride, self.padding, self.dilation, self.groups
        return F.conv{_rank}d(x, weight, self.bias, *window)"""
    _RESULTS[f"ConvTranspose{_rank}d"] = f"""steps = self.stride, self.padding, self.output_padding
        window = *steps, self.groups, self.dilation
        return F.conv_transpose{_rank}d(x, weight, self.bias, *window)"""
HELPERS |= {
    f"Quantized{layer}": _QUANTIZED.format(layer=layer, result=result)
    for layer, result in _RESULTS.items()
}

LOAD = '''
def load(weights=None):
    """The model with its weights, on the CPU and in evaluation mode."""
    model = Model()
    load_model(model, weights or Path(__file__).with_name("model.safetensors"))
    return model.eval()
'''
