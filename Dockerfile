# Any Debian image with Python 3.11 to 3.14 on its PATH.
ARG BASE=docker.io/library/python:3.11-slim

FROM $BASE AS build
WORKDIR /src
COPY deploy/requirements/serve.txt .
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir --no-deps -r serve.txt
COPY . .
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps . && /opt/venv/bin/pip check \
    && ORT_DISABLE_TELEMETRY=1 NUMBA_CACHE_DIR=/opt/kernels /opt/venv/bin/python scripts/compile-kernels --portable \
    && chmod -R a+rX /opt/kernels

FROM $BASE AS base
RUN useradd --uid 10001 --create-home marsrank \
    && install -d -o marsrank /data /data/models /data/journal
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/kernels /opt/kernels
COPY deploy/marsrank /opt/bin/
ENV PATH=/opt/bin:/opt/venv/bin:$PATH ORT_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1 \
    MARSRANK_MODELS=/data/models NUMBA_CACHE_DIR=/tmp/kernels
WORKDIR /data
ENTRYPOINT ["marsrank"]

FROM base AS train
# cpu or cuda, and a mirror of PyTorch's index: see scripts/install-torch.
ARG TORCH=cpu
ARG TORCH_INDEX
COPY scripts/install-torch /src/scripts/
COPY deploy/requirements /src/deploy/requirements
RUN export PIP_NO_CACHE_DIR=1 \
    && /src/scripts/install-torch pip \
    && pip install -r /src/deploy/requirements/train.txt \
    && (python -m compileall -qq -j0 /opt/venv/lib || true)
USER 10001
CMD ["--help"]

FROM base AS serve
USER 10001
# On this address the service does not start without MARSRANK_API_KEY.
ENV MARSRANK_HOST=0.0.0.0 MARSRANK_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"MARSRANK_PORT\"]}/readyz')"]
CMD ["serve"]
