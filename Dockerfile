# `built` compiles sheaf and kustomize. `ready` takes them from the directory `gathered` of the build context, which
# deploy/image/gather fills, and then no base image is needed. deploy/image/build does it that way.
ARG BINARIES=built

FROM docker.io/library/golang:1.26-bookworm AS kustomize
RUN CGO_ENABLED=0 go install -ldflags=-s sigs.k8s.io/kustomize/kustomize/v5@v5.8.1

FROM docker.io/library/rust:1.95-bookworm AS built
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin sheaf
COPY --from=kustomize /go/bin/kustomize /usr/local/bin/kustomize
RUN deploy/image/gather target/release/sheaf /gathered

FROM scratch AS ready
COPY gathered /gathered

FROM ${BINARIES} AS binaries

FROM scratch
COPY --from=binaries /gathered/root /
COPY --from=binaries --chown=65532:65532 /gathered/data /data
# The server writes nothing outside the data directory, so the root can be read-only.
ENV PATH=/usr/local/bin SHEAF_DATA_DIR=/data SQLITE_TMPDIR=/data
VOLUME /data
USER 65532:65532
# The API listens only inside the container, until --listen comes with tokens and TLS.
EXPOSE 7490
ENTRYPOINT ["/usr/local/bin/sheaf"]
CMD ["serve", "--artifact-listen", "0.0.0.0:7490"]
