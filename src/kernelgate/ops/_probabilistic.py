"""The probabilistic operators, as functions of float32 CUDA tensors."""

from torch import Tensor


def dirichlet_multinomial(counts: Tensor, log_alpha: Tensor) -> Tensor:
    """The log-likelihood (B,) of `counts` (B, V), without the multinomial coefficient.

    The concentrations are `exp(log_alpha)`, of shape (V,). Differentiable in both arguments.
    """
    from kernelgate.bundled.dirichlet_multinomial.model import dirichlet_multinomial as kernel

    log_likelihood: Tensor = kernel(counts, log_alpha)
    return log_likelihood


def importance_sampling(
    samples: Tensor,
    mix_weights: Tensor,
    mix_mus: Tensor,
    mix_stds: Tensor,
    q_mu: Tensor,
    q_std: Tensor,
) -> tuple[Tensor, Tensor]:
    """The self-normalised mean (dim,) and the effective sample size () of `samples` (N, dim).

    The samples come from the Gaussian `q_mu`, `q_std` (dim,). The target is the diagonal mixture
    `mix_weights` (K,), `mix_mus`, `mix_stds` (K, dim). Not differentiable.
    """
    from kernelgate.bundled.importance_sampling.model import importance_sampling as kernel

    mean, ess = kernel(samples, mix_weights, mix_mus, mix_stds, q_mu, q_std)
    return mean, ess


def mixture_reparam(
    mu: Tensor, log_var: Tensor, logits: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """A draw z (B, D) from each row's Gaussian mixture, and its log-density (B,).

    `mu` and `log_var` are (B, K, D), with `logits` (K,) when K > 1, or (B, D) for one Gaussian,
    which ignores `logits`. Differentiable; `logits` gets its gradient through the density alone.
    """
    from kernelgate.bundled.mixture_reparam.model import mixture_reparam as kernel

    z, log_q = kernel(mu, log_var, logits)
    return z, log_q
