FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path crates/server --root /out

FROM debian:bookworm-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /out/bin/tokenweir /usr/local/bin/tokenweir
USER 10001:10001
WORKDIR /data
# With the default store, each replica would count by itself and forget it all when replaced.
ENV TOKENWEIR_LISTEN=0.0.0.0:8787 TOKENWEIR_REQUIRE_STORE=true
EXPOSE 8787
ENTRYPOINT ["tokenweir"]
CMD ["serve"]
