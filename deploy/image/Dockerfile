# From the checkout's root: docker build -f deploy/image/Dockerfile -t gridwarden .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/gridwarden \
    && /opt/gridwarden/bin/pip install --no-cache-dir -c constraints.txt .
RUN . deploy/image/cpu.sh \
    && NUMBA_CACHE_DIR=/opt/gridwarden/kernels /opt/gridwarden/bin/python deploy/image/compile.py

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home --home-dir /tmp gridwarden
COPY --from=build /opt/gridwarden /opt/gridwarden
COPY deploy/image/cpu.sh /opt/gridwarden/cpu.sh
COPY --chmod=755 deploy/image/gridwarden /usr/local/bin/gridwarden
ENV PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /etc/gridwarden
ENTRYPOINT ["gridwarden"]
CMD ["worker"]
