FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/trainmon && /opt/trainmon/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.11-slim
COPY --from=build /opt/trainmon /opt/trainmon
# Anyone may write to the state folder, since logs may be readable only as their owner.
RUN useradd --uid 10001 --no-create-home trainmon && install -d -m 1777 /state
USER 10001
ENV PATH=/opt/trainmon/bin:$PATH \
    TRAINMON_STATE_DIR=/state \
    TRAINMON_HOST=0.0.0.0 \
    TRAINMON_PORT=8765
VOLUME /state
EXPOSE 8765
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['TRAINMON_PORT']), timeout=8); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["trainmon"]
CMD ["watch", "/logs"]
