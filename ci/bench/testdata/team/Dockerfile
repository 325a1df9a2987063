# What a team would have for its own work. The benchmark supplies BASE and src.
ARG BASE=scratch
FROM $BASE AS tools
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git make passwd python3 \
 && rm -rf /var/lib/apt/lists/*

FROM tools AS release
COPY src /src
RUN tar -czf /app.tar.gz -C /src .

FROM tools
RUN useradd --create-home dev
WORKDIR /app
COPY --from=release /app.tar.gz /opt/
COPY --chown=dev . .
USER dev
CMD ["bash"]
