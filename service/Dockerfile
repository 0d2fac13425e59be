# From the repository's root: docker build --file service/Dockerfile --tag shardwise .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --features cli --path . --root installed

# This image has the C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/installed/bin/shardwise /usr/local/bin/shardwise
ENV SHARDWISE_TOPOLOGY=/etc/shardwise/topology.json
ENTRYPOINT ["/usr/local/bin/shardwise"]
CMD ["proxy"]
