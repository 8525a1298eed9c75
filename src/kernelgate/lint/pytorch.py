"""Classifies PyTorch's functions: they compute, create or move tensors, or read metadata."""

import re

_DATA_MOVEMENT = re.compile(
    r"(new_)?(empty|zeros|ones|full|rand|randn|randint)(_like|_strided)?|new_tensor|tensor"
    r"|as_tensor|arange|eye|from_numpy|from_dlpack|(view|reshape|expand|type)(_as)?|as_strided"
    r"|(un)?(flatten|squeeze)|t|transpose|permute|(move|swap)(dims?|axis|axes)|narrow|select"
    r"|broadcast_(to|tensors)|atleast_\dd|view_as_(real|complex)|contiguous|clone|detach|copy"
    r"|zero|fill|resize|requires_grad|to|cuda|cpu|float|double|half|bfloat16|int|long|bool"
    r"|cat|concat|stack|split|chunk|unbind|pad|repeat|pin_memory"
)
_MATHS = re.compile(
    r"(add|sub|mul|div|neg|abs|pow|square|r?sqrt|reciprocal|exp|expm1|exp2|log|log1p|log2|log10)"
    r"|a?(sin|cos|tan)h?|atan2|erfc?|erfinv|lgamma|digamma|sign|floor|ceil|round|fmod|remainder"
    r"|(log_?|hard)?sigmoid|(leaky_|p)?relu6?|[gsc]?elu|silu|glu|mish|hard(tanh|swish)|softplus"
    r"|softsign|(log_)?soft(max|min)|log(cum)?sumexp|logaddexp|clamp(_min|_max)?|clip|lerp|where"
    r"|(nan|cum)?(sum|prod|mean)|(a|arg|cum)?(max|min)|maximum|minimum|median|(std|var)(_mean)?"
    r"|(\w+_)?norm|normalize|matmul|(add|badd)?b?mm|(add)?mv|addc(mul|div)|dot|inner|outer|einsum"
    r"|tensordot|kron|c?dist|(bi)?linear|conv\w*d|convolution|\w+_pool\dd|(arg)?sort|topk|tri[lu]"
    r"|gather|scatter\w*|index_(select|add)|masked_fill|flip|roll|embedding|interpolate|dropout"
    r"|\w+_loss|\w*cross_entropy\w*|kl_div|cosine_similarity|scaled_dot_product_attention"
    r"|multiply|divide|subtract|true_divide|multinomial|inverse|trace|cross"
)
_DESCRIBES = re.compile(
    r"shape|size|stride|n?dim|numel|nelement|dtype|device|data_ptr|element_size|storage_offset"
    r"|is_\w+|get_device|item|tolist|numpy|any|all"
)
_OWNER = re.compile(r"torch(?:\.Tensor(?:\(\))?|\.ops\.aten)?\.(\w+?)_?(?:\.default|\.Tensor)?")
_MATHS_MODULE = re.compile(r"torch\.(?:nn\.functional|linalg|special|fft|_C\._nn)\.(\w+)")
_LAYER = re.compile(r"torch\.nn\.(?!Identity|(Unf|F)latten|Module|Parameter|Buffer)[A-Z]\w+\(\)")
_HOLDER = re.compile(r"torch\.nn\.(Parameter|Buffer|parameter\.\w+)|torch\.Tensor")


def computes(path: str) -> bool:
    if found := _MATHS_MODULE.fullmatch(path):
        return not _DATA_MOVEMENT.fullmatch(found[1])
    if found := _OWNER.fullmatch(path):
        return bool(_MATHS.fullmatch(found[1]))
    return is_layer(path.removesuffix(".forward")) and "Sequential" not in path


def is_layer(path: str) -> bool:
    return bool(_LAYER.fullmatch(path))


def returns_tensor(path: str) -> bool:
    found = _MATHS_MODULE.fullmatch(path) or _OWNER.fullmatch(path)
    return bool(
        (found and _DATA_MOVEMENT.fullmatch(found[1])) or _HOLDER.fullmatch(path)
    ) or computes(path)


def is_known(path: str) -> bool:
    found = _OWNER.fullmatch(path)
    return bool(found and _DESCRIBES.fullmatch(found[1])) or returns_tensor(path)
