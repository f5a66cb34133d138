# docker build -t savedserve .                    for CPUs
# docker build -t savedserve:gpu --target gpu .   for NVIDIA GPUs
# With --platform linux/amd64,linux/arm64, it builds for both kinds of processor.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS system
# Python's images drop the standard library's byte code, which a read-only container cannot restore.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp savedserve \
    && mkdir /models
COPY config/image/ /usr/bin/
ENV PATH=/opt/savedserve/bin:$PATH MODEL_NAME=model MODEL_BASE_PATH=/models
USER 10001:10001
EXPOSE 8500 8501
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["/usr/bin/savedserve-health"]
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]

# Zig cross-compiles, so the slow part never runs under emulation.
FROM --platform=${BUILDPLATFORM} ${BASE} AS wheel
ARG TARGETARCH
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY tools/build_wheels.sh tools/
COPY app app
COPY engine engine
COPY native native
RUN tools/build_wheels.sh /wheel "$(echo "$TARGETARCH" | sed 's/amd64/x86_64/; s/arm64/aarch64/')"

FROM ${BASE} AS build
COPY --from=wheel /wheel /wheel
COPY constraints.txt ./
RUN python3 -m venv /opt/savedserve \
    && /opt/savedserve/bin/pip install --no-cache-dir --compile -c constraints.txt \
        "$(echo /wheel/*.whl)[otel,storage]"

FROM build AS build-gpu
ARG CUDA=cuda12
RUN /opt/savedserve/bin/pip install --no-cache-dir --compile -c constraints.txt \
    "$(echo /wheel/*.whl)[${CUDA}]"

FROM system AS gpu
COPY --from=build-gpu /opt/savedserve /opt/savedserve
# Kernels are compiled when a model loads, so /tmp must be writable.
ENV CUPY_CACHE_DIR=/tmp/cupy CUDA_CACHE_PATH=/tmp/cuda \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is the default.
FROM system AS cpu
COPY --from=build /opt/savedserve /opt/savedserve
