FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# zlib is linked statically, since the final image has only the C library.
RUN LIBZ_SYS_STATIC=1 cargo build --release --locked --bin sheaf && mkdir /data

FROM golang:1.26-bookworm AS kustomize
RUN CGO_ENABLED=0 go install -ldflags=-s sigs.k8s.io/kustomize/kustomize/v5@v5.8.1

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/sheaf /usr/local/bin/sheaf
COPY --from=kustomize /go/bin/kustomize /usr/local/bin/kustomize
COPY --from=build --chown=65532:65532 /data /data
# Nothing is written outside the data directory, so the root can be read-only.
ENV SHEAF_DATA_DIR=/data SQLITE_TMPDIR=/data
VOLUME /data
USER 65532:65532
# The API listens only inside the container, until --listen comes with tokens and TLS.
EXPOSE 7490
ENTRYPOINT ["/usr/local/bin/sheaf"]
CMD ["serve", "--artifact-listen", "0.0.0.0:7490"]
