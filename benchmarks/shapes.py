"""Draws the operators' shapes from a random generator. It makes no tensors."""

import math
from random import Random

Sizes = tuple[int, ...]

# The width, the width of the keys, the width inside the MLP, and the vocabulary.
_MODELS = {
    "GPT-2": (768, 768, 3072, 50257),
    "GPT-2 XL": (1600, 1600, 6400, 50257),
    "Qwen2.5 0.5B": (896, 128, 4864, 151936),
    "Qwen3 1.7B": (2048, 1024, 6144, 151936),
    "Qwen2.5 7B": (3584, 512, 18944, 152064),
    "Phi-3 mini": (3072, 3072, 8192, 32064),
    "Gemma 2 9B": (3584, 2048, 14336, 256000),
    "Llama 2 7B": (4096, 4096, 11008, 32000),
    "Llama 2 13B": (5120, 5120, 13824, 32000),
    "Llama 3.2 1B": (2048, 512, 8192, 128256),
    "Llama 3 8B": (4096, 1024, 14336, 128256),
    "Llama 3 70B": (8192, 1024, 28672, 128256),
}
SMALLEST_BYTES, LARGEST_BYTES = 8 * 10**6, 10**9


def linear_layer(random: Random, itemsize: int) -> Sizes:
    """Returns the tokens, the outputs and the inputs of a layer of an open language model."""
    width, keys, inner, vocabulary = random.choice(list(_MODELS.values()))
    widths = (width, keys, width + 2 * keys, inner, 2 * inner, vocabulary)
    layers = [*((outputs, width) for outputs in widths), (width, inner)]
    return _log_uniform(random, 1, 8192), *random.choice(layers)


def attention_product(random: Random, itemsize: int) -> Sizes:
    """Returns the batch, M, N and K of one of attention's two products."""
    keys, head = _log_uniform(random, 64, 4096), random.choice([64, 80, 96, 128, 256])
    queries, heads = random.choice([1, keys]), _log_uniform(random, 8, 256)
    return heads, queries, *random.choice([(keys, head), (head, keys)])


def around_an_axis(random: Random, itemsize: int) -> Sizes:
    """Returns the extents before, of and after a reduced axis, which is first, last or between."""
    count = _elements(random, itemsize)
    length = _extent(random, min(count // 2, 1 << 22))
    others = -(-count // length)
    after = random.choice([1, 1, others, _extent(random, others)])
    return -(-others // after), length, after


def vector(random: Random, itemsize: int) -> Sizes:
    return (_elements(random, 2 * itemsize),)


def samples_and_mixture(random: Random, itemsize: int) -> Sizes:
    """Returns the samples, their dimension and the components."""
    dim = _extent(random, 4096, least=1)
    return -(-_elements(random, itemsize) // dim), dim, _log_uniform(random, 1, 64)


def mixture_in_each_row(random: Random, itemsize: int) -> Sizes:
    """Returns the rows, the components and the dimension."""
    components, dim = _log_uniform(random, 1, 32), _extent(random, 1024, least=1)
    return -(-_elements(random, 2 * itemsize) // (components * dim)), components, dim


def rows_to_normalise(random: Random, itemsize: int) -> Sizes:
    """Returns the rows and their width. One width in three is that of a language model."""
    of_a_model = random.random() < 1 / 3
    width = random.choice([*_MODELS.values()])[0] if of_a_model else _extent(random, 1 << 18)
    return -(-_elements(random, itemsize) // width), width


def rows_of_counts(random: Random, itemsize: int) -> Sizes:
    vocabulary = _extent(random, 1 << 18)
    return -(-_elements(random, itemsize) // vocabulary), vocabulary


def _elements(random: Random, itemsize: int) -> int:
    return -(-_log_uniform(random, SMALLEST_BYTES, LARGEST_BYTES) // itemsize)


def _extent(random: Random, most: int, least: int = 2) -> int:
    """One extent in three is a power of two."""
    extent = _log_uniform(random, least, most)
    return 1 << int(math.log2(extent)) if random.random() < 1 / 3 else extent


def _log_uniform(random: Random, low: int, high: int) -> int:
    return round(low * math.exp(random.random() * math.log(high / low)))
