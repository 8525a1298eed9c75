"""The probabilistic operators, as functions of float32 CUDA tensors."""

from torch import Tensor


def dirichlet_multinomial(counts: Tensor, log_alpha: Tensor) -> Tensor:
    """Computes each row's Dirichlet-multinomial log-likelihood.

    The multinomial coefficient is left out. Differentiable once, in both arguments.

    Args:
        counts: Shape (B, V). The counts of V categories, as float32.
        log_alpha: Shape (V,). The logarithms of the concentrations.

    Returns:
        The log-likelihoods, of shape (B,).

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.

    Example:
        >>> counts = torch.randint(10, (4, 100), device="cuda").float()
        >>> ops.dirichlet_multinomial(counts, torch.zeros(100, device="cuda")).shape
        torch.Size([4])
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
    """Estimates a Gaussian mixture's mean by self-normalised importance sampling.

    The samples come from a Gaussian proposal. All covariances are diagonal. Not differentiable.

    Args:
        samples: Shape (N, dim). Samples from the proposal.
        mix_weights: Shape (K,). The weights of the mixture's components.
        mix_mus: Shape (K, dim). The components' means.
        mix_stds: Shape (K, dim). The components' standard deviations.
        q_mu: Shape (dim,). The proposal's mean.
        q_std: Shape (dim,). The proposal's standard deviation.

    Returns:
        The estimated mean, of shape (dim,), and the effective sample size, of shape ().

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.
            Also if there are no samples, or if an argument needs a gradient.

    Example:
        >>> samples = torch.randn(1000, 2, device="cuda")
        >>> mu, std = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda")
        >>> weights = torch.ones(1, device="cuda")
        >>> mean, ess = ops.importance_sampling(samples, weights, mu[None], std[None], mu, std)
    """
    from kernelgate.bundled.importance_sampling.model import importance_sampling as kernel

    mean, ess = kernel(samples, mix_weights, mix_mus, mix_stds, q_mu, q_std)
    return mean, ess


def mixture_reparam(
    mu: Tensor, log_var: Tensor, logits: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Draws a sample from each row's Gaussian mixture, with the reparameterisation trick.

    The samples follow `torch.manual_seed`. Differentiable once, in all three arguments; `logits`
    gets its gradient only through the log-density.

    Args:
        mu: The components' means, of shape (B, K, D), or (B, D) for a single Gaussian.
        log_var: The logarithms of their variances, with the shape of `mu`.
        logits: Shape (K,). The components' unnormalised log-weights. Required if K > 1, and
            ignored if `mu` has the shape (B, D).

    Returns:
        The samples z, of shape (B, D), and the mixture's log-density at z, of shape (B,).

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.

    Example:
        >>> mu = torch.randn(4, 3, 16, device="cuda")
        >>> logits = torch.zeros(3, device="cuda")
        >>> z, log_q = ops.mixture_reparam(mu, torch.zeros_like(mu), logits)
    """
    from kernelgate.bundled.mixture_reparam.model import mixture_reparam as kernel

    z, log_q = kernel(mu, log_var, logits)
    return z, log_q
