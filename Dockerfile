# docker build --tag curate --build-arg EXTRAS=s3,models .
FROM python:3.13-slim AS build
ARG EXTRAS=s3
RUN apt-get update && apt-get install --yes --no-install-recommends g++
COPY . /source
RUN python -m venv /opt/curate && /opt/curate/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.13-slim
COPY --from=build /opt/curate /opt/curate
ENV PATH=/opt/curate/bin:$PATH
RUN useradd --create-home --uid 1000 curate
USER 1000
WORKDIR /home/curate
# Compile the kernels now, so that no container has to.
RUN printf '{"text": "One short page."}\n' > page.jsonl \
    && curate run fineweb --input page.jsonl --output out --set output.allow_empty=true \
    && rm -r page.jsonl out .curate
CMD ["curate", "--help"]
