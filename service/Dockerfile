# From the repository's root: docker build --file service/Dockerfile --tag shardwise .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --features cli --path . --root installed

FROM debian:bookworm-slim
# For servers that speak TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/installed/bin/shardwise /usr/local/bin/shardwise
ENV SHARDWISE_TOPOLOGY=/etc/shardwise/topology.json
# It remembers the topology in /var/lib/shardwise, if a volume is mounted there.
ENV XDG_STATE_HOME=/var/lib
USER nobody
ENTRYPOINT ["/usr/local/bin/shardwise"]
CMD ["proxy"]
