# The base image for Ardea's Pods: docker build -t ardea .
FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p ardea-cli

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 ardea \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home ardea
COPY --from=build /src/target/release/ardea /usr/local/bin/ardea
# A number, because Kubernetes can't check runAsNonRoot against a name.
USER 10001:10001
CMD ["ardea", "--help"]
