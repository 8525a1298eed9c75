# The image that the kernels are checked and timed in: `kernelgate container -- nox`.
# The repository is mounted at /checkout, not copied in, so an edit needs no new image.

# The base brings nvcc and Nsight Compute.
ARG KERNELGATE_BASE_IMAGE=docker.io/nvidia/cuda:13.0.2-devel-ubuntu24.04
FROM ${KERNELGATE_BASE_IMAGE}

# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ git python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --mode=1777 /home/kernelgate /cache \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# Times are comparable only under the same PyTorch. Add what your kernels import after this line.
RUN pip install --no-cache-dir torch==2.13.0

# Where pip gets kernelgate, as git+URL@COMMIT. A package of that name on PyPI is not this one.
# With the chmod, a spec's `build` command can install your package under any user id.
ARG KERNELGATE_SOURCE="@SOURCE@"
# hadolint ignore=DL3013
RUN : "${KERNELGATE_SOURCE:?is empty. Set it in the Dockerfile, as git+URL@COMMIT}" \
    && pip install --no-cache-dir "kernelgate[sanitizer] @ ${KERNELGATE_SOURCE}" \
    && chmod 1777 /opt/venv/bin /opt/venv/lib/python*/site-packages

# The base's CUDA libraries leave the library path, so that PyTorch loads those of its own wheels.
# USER and HOME are set because the container runs with your user id, which /etc/passwd lacks.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    USER=kernelgate \
    HOME=/home/kernelgate \
    KERNELGATE_CACHE=/cache \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    TRITON_CACHE_DIR=/cache/triton
USER 10001
WORKDIR /checkout

# The base's entry point prints a banner on standard output.
ENTRYPOINT []
CMD ["nox"]
