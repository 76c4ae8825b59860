# Davit on the official vLLM image. That image runs as root, starts `vllm serve`, has its packages
# in the system's python3, with uv, and from vLLM 0.18.0 has no Ray.
ARG VLLM_VERSION=0.35.0
ARG BASE_IMAGE=docker.io/vllm/vllm-openai:v${VLLM_VERSION}
FROM ${BASE_IMAGE}
USER 0

# The optional secret `ca` is a certificate bundle, for building behind a proxy. A read-only root
# cannot take bytecode later. Some packages ship files that do not compile, which is no fault.
ARG RAY_VERSION=2.61.0
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export SSL_CERT_FILE=/run/secrets/ca; fi \
    && uv pip install --system --no-cache "ray[default]==${RAY_VERSION}" kubernetes==37.0.3 \
    && python3 -c "import site, subprocess, sys, sysconfig; subprocess.run([sys.executable, \
'-m', 'compileall', '-qq', '-j0', sysconfig.get_path('stdlib'), *site.getsitepackages()])"

COPY pyproject.toml README.md LICENSE /usr/src/davit/
COPY entrypoint /usr/src/davit/entrypoint
COPY patches /usr/src/davit/patches
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export SSL_CERT_FILE=/run/secrets/ca; fi \
    && uv pip install --system --no-cache --compile-bytecode "/usr/src/davit[kube]" \
    && davit patches install \
    && install -d -m 1777 /cache

# Only /cache and /tmp are written to. USER spares libraries a look-up in /etc/passwd, which fails
# for an arbitrary user id.
ENV HOME=/tmp \
    USER=davit \
    HF_HOME=/cache/huggingface \
    PYTHONUNBUFFERED=1
WORKDIR /tmp
USER 2000:0

# What this writes must go: another user id could not replace it.
RUN export HOME="$(mktemp -d)" && export TMPDIR="$HOME" HF_HOME="$HOME" \
    && davit patches verify \
    && rm -r "$HOME"

VOLUME ["/cache", "/tmp"]
EXPOSE 8000 9400
HEALTHCHECK --start-period=30m --interval=15s --timeout=10s \
    CMD ["python3", "-I", "-S", "/usr/src/davit/entrypoint/davit/kube/healthcheck.py"]

ARG VERSION=dev
ARG REVISION=unknown
ARG SOURCE=
ARG BASE_IMAGE
LABEL org.opencontainers.image.title="Davit" \
      org.opencontainers.image.description="Plans, starts and keeps up vLLM across GPU nodes" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}" \
      org.opencontainers.image.url="${SOURCE}" \
      org.opencontainers.image.base.name="${BASE_IMAGE}"

ENTRYPOINT ["davit"]
CMD ["serve"]
