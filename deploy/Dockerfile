# From the repository's root: docker build --pull -f deploy/Dockerfile -t REPOSITORY:0.4.0 .
# The tag names no patch version, so that each build gets the latest security fixes of Python and Debian.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY policies policies
COPY cluster cluster
COPY annotator annotator
COPY scheduler scheduler
COPY reports reports
COPY lab lab
COPY cli cli
COPY deploy/slim-environment slim-environment
RUN python -m venv /opt/loadgate
RUN /opt/loadgate/bin/pip install --no-cache-dir --constraint constraints.txt .
RUN ./slim-environment /opt/loadgate

FROM ${BASE}
COPY --from=build /opt/loadgate /opt/loadgate
ENV PATH=/opt/loadgate/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 MALLOC_ARENA_MAX=2 HOME=/
USER 65532:65532
ENTRYPOINT ["loadgate"]
