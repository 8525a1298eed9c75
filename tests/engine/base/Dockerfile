# Stands in for NVIDIA's CUDA image where no image registry can be reached: Debian, with NVIDIA's
# nvcc and compute-sanitizer from their wheels. Like that image, it has no Python.
FROM localhost/debian:trixie AS debian
COPY etc /etc

FROM debian AS wheels
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
RUN pip install --no-cache-dir --target=/wheels \
    'cuda-toolkit[cccl,crt,cudart,curand,nvcc,nvvm]==13.0.2' 'nvidia-cuda-sanitizer-api==13.*'

FROM debian
COPY --from=wheels /wheels/nvidia/cu13 /usr/local/cuda
# Nsight Compute has no wheel, so this ncu only fails. NVIDIA's image has the user ubuntu.
RUN ln -s /bin/false /usr/local/cuda/bin/ncu && useradd --uid 1000 --create-home ubuntu
ENV PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64 \
    NVIDIA_VISIBLE_DEVICES=all
ENTRYPOINT ["/bin/sh", "-c", "echo the banner of the base image; exec \"$@\"", "sh"]
