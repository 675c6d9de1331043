FROM python:3.11-slim AS build
COPY deploy/requirements/serve.txt /tmp/
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir --no-deps -r /tmp/serve.txt
COPY pyproject.toml README.md /src/
COPY service /src/service
COPY model_export /src/model_export
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.11-slim AS base
RUN useradd --uid 10001 --create-home marsrank \
    && install -d -o marsrank /data /data/models /data/journal
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH ORT_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1 MARSRANK_MODELS=/data/models
WORKDIR /data
ENTRYPOINT ["marsrank"]

FROM base AS train
COPY deploy/requirements/serve.txt deploy/requirements/train.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/train.txt
USER 10001
CMD ["--help"]

FROM base AS serve
USER 10001
# On this address the service does not start without MARSRANK_API_KEY.
ENV MARSRANK_HOST=0.0.0.0 MARSRANK_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=20s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"MARSRANK_PORT\"]}/readyz')"]
CMD ["serve"]
