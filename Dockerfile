# ci/container.py builds and runs this. The checkout is mounted at /checkout, not copied in.
# The base brings nvcc, Nsight Compute and compute-sanitizer. Podman needs its full name.
ARG KERNELGATE_BASE_IMAGE=docker.io/nvidia/cuda:13.0.2-devel-ubuntu24.04
FROM ${KERNELGATE_BASE_IMAGE}

# From what changes least to what changes most.
COPY ci/image/install /opt/image/
RUN /opt/image/install system

COPY ci/image/requirements.txt /opt/image/
RUN /opt/image/install dependencies

WORKDIR /checkout
COPY pyproject.toml ./
COPY src/kernelgate/__init__.py src/kernelgate/
RUN /opt/image/install project

# The toolkit leaves the library path, so that PyTorch loads the cuBLAS of its own wheels.
# USER and HOME serve a user id that /etc/passwd lacks: the container runs with the caller's.
ENV PATH=/opt/venv/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    USER=kernelgate \
    HOME=/home/kernelgate \
    KERNELGATE_CACHE=/cache \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    TRITON_CACHE_DIR=/cache/triton
USER 10001

# The base's entry point prints a banner on standard output.
ENTRYPOINT []
CMD ["ci/nox"]
